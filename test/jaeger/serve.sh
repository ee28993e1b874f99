#!/usr/bin/env bash
# Runs Jaeger on loopback until Ctrl-C, having installed it if need be. It keeps
# its traces in memory.
set -euo pipefail

root=$(cd "$(dirname "$0")/../.." && pwd)
cache=${MEMPHASE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/memphase}
grpc=4317 http=4318 pages=16686

note() {
	echo "jaeger: $*" >&2
}

fail() {
	note "$@"
	exit 1
}

listening() {
	(: <>"/dev/tcp/127.0.0.1/$1") 2>/dev/null
}

installed() {
	[[ -f $cache/complete/$1 && -e $cache/jaeger/$2 ]]
}

for port in $grpc $http $pages; do
	! listening "$port" || fail "port $port is taken, perhaps by another Jaeger or a collector: ss -ltnp 'sport = :$port' shows by what"
done

# The pages come first, as they take seconds and the server minutes.
if ! installed jaeger-ui ui; then
	command -v micromamba mamba conda >/dev/null ||
		fail "its pages come from conda-forge: put micromamba, mamba or conda on PATH"
	command -v curl >/dev/null || fail "saving its pages needs curl: install it"
	"$root/test/provision.sh" jaeger-ui
fi
if ! installed jaeger jaeger; then
	command -v go >/dev/null || fail "it is built from source: put Go on PATH"
	note "building it once, which takes a few minutes"
	"$root/test/provision.sh" jaeger
fi

announce() {
	until listening $grpc && listening $http && listening $pages; do
		kill -0 $$ 2>/dev/null || return 0
		sleep 0.1
	done
	note "ready at http://localhost:$pages; Ctrl-C stops it"
	note "to fill it: bin/memphase demo --otlp-endpoint http://localhost:$http"
}
announce &

# Every port has to be named, or it is opened on all interfaces. Jaeger would
# also trace itself, and take settings from any variable that is named as a flag.
exec env -i OTEL_TRACES_SAMPLER=always_off OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:$grpc "$cache/jaeger/jaeger" \
	--collector.otlp.grpc.host-port=127.0.0.1:$grpc \
	--collector.otlp.http.host-port=127.0.0.1:$http \
	--query.http-server.host-port=127.0.0.1:$pages \
	--{admin.http,collector.{grpc,http}-server,query.grpc-server}.host-port=127.0.0.1:0 \
	--query.static-files="$cache/jaeger/ui" --memory.max-traces=20000 --log-level=error
