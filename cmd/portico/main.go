// Portico turns Kubernetes Services into Envoy configuration, and serves it.
//
// This package has a file for each command, one for the kubectl plugin, and one for
// nodeport-proxy's two programs. It decides nothing about a Service.
package main

import (
	"context"
	"os"
	"path/filepath"

	"github.com/portico-proxy/portico/internal/cli"
)

var commands = []cli.Command{serveCommand, bootstrapCommand, checkCommand, renderCommand, explainCommand, statusCommand, probeCommand, importCommand, versionCommand}

// oldPrograms are those of Kubermatic's nodeport-proxy. Under either name the
// binary is serve with fewer flags and other defaults.
var oldPrograms = []cli.Command{managerProgram, updaterProgram}

var program = cli.Program{
	Name:     "portico",
	About:    "Portico turns Kubernetes Services into Envoy configuration: annotate a Service, and a port opens.",
	Commands: commands, Aliases: oldPrograms,
}

func main() {
	os.Exit(programNamed(os.Args[0]).Run(context.Background(), os.Args, cli.Call{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
}

func programNamed(path string) cli.Program {
	if filepath.Base(path) == "kubectl-portico" {
		return kubectlPlugin
	}
	return program
}
