#!/usr/bin/env bash
# Runs each fuzzer of the repository in turn, for the time given, such as 30s.
# Go takes one at a time, and keeps a failing input under the package's testdata/.
set -euo pipefail
cd "$(dirname "$0")/.."

status=0
while IFS=: read -r file declaration; do
	fuzzer=${declaration#func }
	echo "== $fuzzer in $(dirname "$file")"
	go test "$(dirname "$file")" -run='^$' -fuzz="^$fuzzer\$" -fuzztime="$1" </dev/null || status=1
done < <(grep -roE --include='*_test.go' --exclude-dir='.?*' '^func Fuzz\w+' . | sort)
exit $status
