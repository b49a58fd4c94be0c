#!/usr/bin/env bash
# Installs the Debian packages that make test needs and cannot fetch for itself.
set -euo pipefail

missing=()
for pair in make:make gcc:build-essential python3:python3; do
	type -P "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" != 0 ] || ! type -P apt-get >/dev/null; then
	echo "packages: make test needs these: ${missing[*]}" >&2
	exit 0
fi
echo "packages: installing ${missing[*]}" >&2
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
