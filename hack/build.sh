#!/usr/bin/env bash
# build.sh PACKAGE FILE builds a static program for GOOS and GOARCH, stamped with VERSION.
set -euo pipefail
CGO_ENABLED=0 exec go build -trimpath -ldflags "-s -w -X main.version=${VERSION:-}" -o "$2" "$1"
