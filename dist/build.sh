#!/usr/bin/env bash
# Builds a tarball, a .deb and an .rpm for each architecture. Run it with "make dist".
#
# usage: dist/build.sh FOLDER VERSION
set -euo pipefail
mkdir -p "$1"
out=$(cd "$1" && pwd) version=$2
cd "$(dirname "$0")/.."

tools=${MEMPHASE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/memphase}/dist/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree
umask 022
mkdir -p "$tree"/{bin,lib/systemd/system,share/{man/man1,doc/memphase,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

go build -o "$work/memphase" ./cmd/memphase
go run -tags manual -ldflags "-X main.version=$version" ./cmd/memphase "$tree/share/man/man1"
gzip -9n "$tree"/share/man/man1/*
"$work/memphase" completion bash >"$tree/share/bash-completion/completions/memphase"
"$work/memphase" completion zsh >"$tree/share/zsh/site-functions/_memphase"
"$work/memphase" completion fish >"$tree/share/fish/vendor_completions.d/memphase.fish"
cp -r README.md LICENSE docs deploy python "$tree/share/doc/memphase"
dist/notices.sh >"$tree/share/doc/memphase/NOTICES"

# A package's version must start with a digit, and an RPM's can have no dash.
number=${version#v}
[[ $number =~ ^[0-9]+\. ]] || number=0.0.0+$number

for target in amd64:x86_64 arm64:aarch64; do
	arch=${target%:*} compiler=$tools/${target#*:}-conda-linux-gnu-gcc
	name=memphase-$version-linux-$arch

	# This compiler links against glibc 2.28. Its own folders must not become the binary's search path.
	"$compiler" -dumpspecs | sed -E 's/-rpath +[^ }]+//g' >"$work/specs"
	GOARCH=$arch CGO_ENABLED=1 CC=$compiler go build -trimpath -buildvcs=false \
		-ldflags "-s -X main.version=$version '-extldflags=-specs=$work/specs -Wl,-z,lazy'" -o "$tree/bin/memphase" ./cmd/memphase
	cp deploy/systemd/memphase.service "$tree/lib/systemd/system"
	chmod -R u=rwX,go=rX "$tree"
	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--transform "s|^tree|$name|" -czf "$out/$name.tar.gz" tree

	# The tarball is for /usr/local, and the packages for /usr.
	sed -i 's|/usr/local/bin/|/usr/bin/|' "$tree/lib/systemd/system/memphase.service"
	for packager in deb rpm; do
		TREE=$tree ARCH=$arch VERSION=${number//-/.} "$tools/nfpm" package --config dist/nfpm.yaml --packager "$packager" --target "$out"
	done
done
