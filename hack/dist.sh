#!/usr/bin/env bash
# dist.sh FOLDER OS/ARCH... builds a binary for each platform, the same as an archive of
# the kubectl plugin, a krew manifest for those, and the checksums.
#
# The manifest has VERSION, or else the chart's, and expects the archives under RELEASE_URL.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=$1
shift
mkdir -p "$out"
out=$(cd "$out" && pwd)
version=${VERSION:-$(awk '/^appVersion:/ { print $2 }' "$root/deploy/chart/Chart.yaml")}
homepage=https://$(awk '/^module / { print $2 }' "$root/go.mod")
url=${RELEASE_URL:-$homepage/releases/download/$version}

sums() { if type -P sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp "$root/LICENSE" "$work"
cat >"$work/portico.yaml" <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: portico
spec:
  version: v${version#v}
  homepage: $homepage
  shortDescription: Show the Services that Portico exposes
  description: |
    Lists the Services that Portico exposes through Envoy, with their addresses
    and state. Explains why one is not served, and whether a client would get in.
    Adds up the counts of Portico's replicas.
  platforms:
EOF

files=()
for platform; do
	os=${platform%/*} arch=${platform#*/}
	binary=portico-$os-$arch archive=kubectl-portico-$os-$arch.tar.gz
	echo "dist: $platform" >&2
	(cd "$root" && GOOS=$os GOARCH=$arch hack/build.sh ./cmd/portico "$out/$binary")
	cp "$out/$binary" "$work/kubectl-portico"
	COPYFILE_DISABLE=1 tar -czf "$out/$archive" -C "$work" kubectl-portico LICENSE
	files+=("$binary" "$archive")
	cat >>"$work/portico.yaml" <<EOF
    - selector:
        matchLabels: {os: $os, arch: "$arch"}
      uri: ${url%/}/$archive
      sha256: "$(sums "$out/$archive" | cut -d' ' -f1)"
      bin: kubectl-portico
EOF
done

cd "$out"
rm -f portico.yaml
if [[ $version =~ ^v?[0-9]+\.[0-9]+\.[0-9]+([-+].+)?$ ]]; then
	cp "$work/portico.yaml" .
	files+=(portico.yaml)
else
	echo "dist: no krew manifest, because krew takes only a version like v1.2.3, and not $version" >&2
fi
sums "${files[@]}" >SHA256SUMS
