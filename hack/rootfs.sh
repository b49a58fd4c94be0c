#!/usr/bin/env bash
# rootfs.sh FOLDER [PORTICO CP] lays out the image's files in a new folder. The
# Dockerfile and `make image` both pack what this makes. The two programs are
# built for GOARCH, unless they are given.
set -euo pipefail
umask 022
mkdir "$1"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")/.."
mkdir -p "$out"/{bin,usr/local/bin,etc/ssl/certs}
portico=$out/usr/local/bin/portico

if [ $# -gt 1 ]; then
	install "$2" "$portico"
	install "$3" "$out/bin/cp"
else
	GOOS=linux hack/build.sh ./cmd/portico "$portico"
	GOOS=linux hack/build.sh ./deploy/image/cp "$out/bin/cp"
fi

# What nodeport-proxy's pods expect of their image.
ln -s usr/local/bin/portico "$out/envoy-manager"
ln -s usr/local/bin/portico "$out/lb-updater"
native=("$portico")
if [ "$(go env GOHOSTOS)/$(go env GOHOSTARCH)" != "linux/$(go env GOARCH)" ]; then
	native=(env -u GOARCH -u GOOS CGO_ENABLED=0 go run -trimpath ./cmd/portico)
fi
"${native[@]}" bootstrap -stats=nodeport-proxy -envoy-node-name=kube >"$out/envoy.yaml"

# For a remote cluster whose certificate is from a public authority.
for bundle in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt /etc/ssl/cert.pem; do
	if [ -f "$bundle" ]; then
		exec install -m 644 "$bundle" "$out/etc/ssl/certs/ca-certificates.crt"
	fi
done
echo "rootfs: this machine has no bundle of certificate authorities to put in the image" >&2
exit 1
