#!/usr/bin/env bash
# Builds a tarball, a .deb, an .rpm and a wheel for each architecture, or only this machine's
# wheel. Run it with "make dist" or "make wheel".
#
# usage: dist/build.sh all|wheel FOLDER VERSION
set -euo pipefail
mkdir -p "$2"
what=$1 out=$(cd "$2" && pwd) version=$3
cd "$(dirname "$0")/.."

tools=${MEMPHASE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/memphase}/dist/bin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tree=$work/tree docs=$work/tree/share/doc/memphase
umask 022
mkdir -p "$tree"/{bin,lib/systemd/system,share/{man/man1,doc/memphase,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d}}
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# A package's version must start with a digit, and an RPM's can have no dash.
number=${version#v}
[[ $number =~ ^[0-9]+\. ]] || number=0.0.0+$number
# In a wheel's, a plus comes before whatever follows the release.
wheel_number=$number
[[ $number == *+* ]] || wheel_number=${number/-/+}

declare -A go_arch=([x86_64]=amd64 [aarch64]=arm64)

build_manuals() {
	go build -o "$work/memphase" ./cmd/memphase
	go run -tags manual -ldflags "-X main.version=$version" ./cmd/memphase "$tree/share/man/man1"
	gzip -9n "$tree"/share/man/man1/*
	"$work/memphase" completion bash >"$tree/share/bash-completion/completions/memphase"
	"$work/memphase" completion zsh >"$tree/share/zsh/site-functions/_memphase"
	"$work/memphase" completion fish >"$tree/share/fish/vendor_completions.d/memphase.fish"
}

# build_binary MACHINE
build_binary() {
	local compiler=$tools/$1-conda-linux-gnu-gcc
	# This compiler links against glibc 2.28. Its own folders must not become the binary's search path.
	"$compiler" -dumpspecs | sed -E 's/-rpath +[^ }]+//g' >"$work/specs"
	GOARCH=${go_arch[$1]} CGO_ENABLED=1 CC=$compiler go build -trimpath -buildvcs=false \
		-ldflags "-s -X main.version=$version '-extldflags=-specs=$work/specs -Wl,-z,lazy'" -o "$tree/bin/memphase" ./cmd/memphase
}

# pack_wheel MACHINE
pack_wheel() (
	mkdir "$work/$1"
	cp -r dist/pyproject.toml python/memphase.py "$tree/bin" "$docs"/{README.md,LICENSE,NOTICES} "$work/$1"
	cd "$work/$1"
	VERSION=$wheel_number "$tools/python" -m hatchling build --target wheel --directory wheels
	"$tools/python" -m wheel tags --remove --platform-tag "manylinux_2_28_$1" wheels/*.whl
	mv wheels/*.whl "$out"
)

# pack_for_system MACHINE
pack_for_system() {
	local arch=${go_arch[$1]} packager
	local name=memphase-$version-linux-$arch
	cp deploy/systemd/memphase.service "$tree/lib/systemd/system"
	chmod -R u=rwX,go=rX "$tree"
	tar -C "$work" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
		--transform "s|^tree|$name|" -czf "$out/$name.tar.gz" tree

	# The tarball is for /usr/local, and the packages for /usr.
	sed -i 's|/usr/local/bin/|/usr/bin/|' "$tree/lib/systemd/system/memphase.service"
	for packager in deb rpm; do
		TREE=$tree ARCH=$arch VERSION=${number//-/.} "$tools/nfpm" package --config dist/nfpm.yaml --packager "$packager" --target "$out"
	done
}

cp -r README.md LICENSE docs deploy python "$docs"
dist/notices.sh >"$docs/NOTICES"
if [[ $what == wheel ]]; then
	build_binary "$(uname -m)"
	pack_wheel "$(uname -m)"
	exit
fi
build_manuals
for machine in x86_64 aarch64; do
	build_binary "$machine"
	pack_wheel "$machine"
	pack_for_system "$machine"
done
