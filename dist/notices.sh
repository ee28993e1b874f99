#!/usr/bin/env bash
# Prints the licences of all that is linked into memphase. Fails if a module has
# none, or one that is GNU's alone.
set -euo pipefail
cd "$(dirname "$0")/.."

notice() {
	printf '== %s\n\n' "$1"
	cat "${@:2}"
	echo
}

notice "Go's standard library" "$(go env GOROOT)/LICENSE"
while read -r module folder; do
	mapfile -t files < <(find "$folder" -maxdepth 1 -type f -iregex '.*/\(licen[sc]e\|copying\|notice\|patents\)[^/]*' | sort)
	if ((!${#files[@]})) || head -qn 5 "${files[@]}" | grep -qi 'GNU .*General Public'; then
		echo "$module has no licence, or one of GNU's: it cannot be packaged" >&2
		exit 1
	fi
	notice "$module" "${files[@]}"
done < <(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/memphase | sort -u)
cat exporter/html/third_party/LICENSES
