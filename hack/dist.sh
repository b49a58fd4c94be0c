#!/usr/bin/env bash
# dist.sh FOLDER OS/ARCH... builds a binary for each platform, and their checksums.
set -euo pipefail
out=$1
shift
mkdir -p "$out"
files=()
for platform; do
	files+=("portico-${platform/\//-}")
	echo "dist: $platform" >&2
	GOOS=${platform%/*} GOARCH=${platform#*/} "$(dirname "$0")/build.sh" ./cmd/portico "$out/portico-${platform/\//-}"
done
cd "$out"
if type -P sha256sum >/dev/null; then sha256sum "${files[@]}"; else shasum -a 256 "${files[@]}"; fi >SHA256SUMS
