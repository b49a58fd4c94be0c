#!/usr/bin/env bash
# gotestsum runs this with its totals. It fails a run that go test would pass:
# one with no test in it, and in CI one that skipped a test.
set -euo pipefail

if [ "$TESTS_TOTAL" = 0 ]; then
	echo "No test ran." >&2
	exit 1
fi
if [ "${CI:-}" = true ] && [ "$TESTS_SKIPPED" != 0 ]; then
	echo "In CI every test must run." >&2
	exit 1
fi
