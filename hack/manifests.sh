#!/usr/bin/env bash
# Writes the plain manifests, from the chart, into deploy/manifests or the given folder.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
out=${1:-$root/deploy/manifests}
header="# Generated from deploy/chart by \`make update\`."

# render FOLDER HELM_ARGUMENTS... writes a file for each of the chart's templates.
# It drops Helm's labels, and the version, which a kustomization's own image would belie.
render() {
	mkdir -p "$out/$1"
	"${HELM:-helm}" template portico "$root/deploy/chart" --namespace portico "${@:2}" |
		awk -v dir="$out/$1" -v header="$header" '
			/^---$/ || /^$/ { next }
			/^ *(helm.sh\/chart|app.kubernetes.io\/(managed-by|version)): / { next }
			/^# Source: / { sub(/.*\//, ""); file = dir "/" $0; print (seen[file]++ ? "---" : header) >file; next }
			{ print >file }'
}

# namespace FOLDER POD_STANDARD
namespace() {
	cat >"$out/$1/namespace.yaml" <<-EOF
		$header
		apiVersion: v1
		kind: Namespace
		metadata:
		  name: portico
		  labels:
		    pod-security.kubernetes.io/enforce: $2
	EOF
}

rm -rf "${out:?}"/{default,host-network,companions,remote-clusters,tls-secrets}
render default
namespace default restricted
render host-network --set topology=hostNetwork
namespace host-network privileged
render companions --set rbac.companions=true --show-only templates/role-companions.yaml
render remote-clusters --set rbac.remoteClusters=true --show-only templates/role-remote-clusters.yaml
render tls-secrets --set rbac.tlsSecrets=true --show-only templates/role-tls-secrets.yaml

export LC_ALL=C
for folder in default host-network companions remote-clusters tls-secrets; do
	resources=$(cd "$out/$folder" && printf '  - %s\n' *.yaml)
	printf '%s\n' "$header" "apiVersion: kustomize.config.k8s.io/v1beta1" "kind: Kustomization" "resources:" "$resources" \
		>"$out/$folder/kustomization.yaml"
done
