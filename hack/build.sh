#!/usr/bin/env bash
# build.sh PACKAGE FILE builds a static program for GOOS and GOARCH, stamped with VERSION.
set -euo pipefail
# grpcnotrace drops gRPC's unused debug pages. Their templates call methods by name,
# which makes the linker keep every exported method: a fifth of the binary.
CGO_ENABLED=0 exec go build -tags grpcnotrace -trimpath -ldflags "-s -w -X main.version=${VERSION:-}" -o "$2" "$1"
