#!/usr/bin/env bash
# Installs the Debian packages that the tests need and this machine lacks.
set -euo pipefail

PATH=$PATH:/usr/sbin:$(printf '%s:' /usr/lib/postgresql/*/bin)/sbin

missing=()
for pair in make:make gcc:build-essential ip:iproute2 nft:nftables conntrack:conntrack \
	curl:curl dig:dnsutils haproxy:haproxy initdb:postgresql python3:python3; do
	type -P "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
done
python3 -m pip --version >/dev/null 2>&1 || missing+=(python3-pip)
[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" != 0 ] || ! type -P apt-get >/dev/null; then
	echo "packages: some tests will be SKIPPED without these: ${missing[*]}" >&2
	exit 0
fi
echo "packages: installing ${missing[*]}" >&2
export DEBIAN_FRONTEND=noninteractive
apt-get update -qq
apt-get install -qq --yes --no-install-recommends "${missing[@]}" >/dev/null
