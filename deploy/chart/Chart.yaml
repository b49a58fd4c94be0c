apiVersion: v2
name: portico
description: Annotate a Service, and a port opens on a fleet of Envoys.
type: application
version: 0.2.0
appVersion: v0.2.0
# For native sidecars, and for sleeping in a preStop hook.
kubeVersion: ">=1.30.0-0"
