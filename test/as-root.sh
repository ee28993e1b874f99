#!/bin/sh
# Runs a test binary as root, for go test -exec. The user's cache and PATH still
# apply. Tests that build get a Go cache of their own, to keep root's files out
# of the user's.
set -eu

[ "$(id -u)" != 0 ] || exec "$@"

cache=${MEMPHASE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/memphase}
exec sudo --preserve-env env PATH="$PATH" MEMPHASE_CACHE="$cache" GOCACHE="$cache/go-build-root" \
	GOMODCACHE="$(go env GOMODCACHE)" PYTHONDONTWRITEBYTECODE=1 "$@"
