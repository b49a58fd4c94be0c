#!/usr/bin/env bash
# Runs each fuzzer of the repository in turn, for the time given, such as 30s.
# Go takes one at a time, and keeps a failing input under the package's testdata/.
# Further arguments go to `go test`, as in -parallel=1.
set -euo pipefail
cd "$(dirname "$0")/.."

duration=$1
shift
output=$(mktemp)
trap 'rm -f "$output"' EXIT

# Go sometimes reports the end of -fuzztime as a failure, with no input that failed.
only_time_ran_out() {
	grep -qx ' *context deadline exceeded' "$output" && ! grep -q 'Failing input' "$output"
}

failed=()
while IFS=: read -r file declaration; do
	fuzzer=${declaration#func }
	echo "== $fuzzer in $(dirname "$file")"
	# By default Go spends up to a minute on shrinking each input that reaches new code.
	go test "$(dirname "$file")" -run='^$' -fuzz="^$fuzzer\$" -fuzztime="$duration" -fuzzminimizetime=20x "$@" </dev/null | tee "$output" ||
		only_time_ran_out || failed+=("$fuzzer")
done < <(grep -roE --include='*_test.go' --exclude-dir='.?*' '^func Fuzz\w+' . | sort)

if ((${#failed[@]} > 0)); then
	echo "These fuzzers failed: ${failed[*]}" >&2
	exit 1
fi
