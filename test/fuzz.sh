#!/usr/bin/env bash
# Fuzzes each target in turn, for $FUZZTIME. Plain go test runs only their seeds.
set -euo pipefail
cd "$(dirname "$0")/.."

failed=0
while IFS=: read -r file target; do
	echo "== $target in ${file%/*}"
	go test -run - -fuzz "^$target\$" -fuzztime "${FUZZTIME:-1m}" -fuzzminimizetime 5s "./${file%/*}" | grep -v '^fuzz: elapsed' || failed=1
done < <(git grep -oE '^func Fuzz\w+' -- '*_test.go' | sed 's/func //')
exit "$failed"
