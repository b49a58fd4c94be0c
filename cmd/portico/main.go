// Portico turns Kubernetes Services into Envoy configuration, and serves it.
//
// This package has a file for each command, and one for nodeport-proxy's two
// programs. It decides nothing about a Service.
package main

import (
	"context"
	"os"

	"github.com/portico-proxy/portico/internal/cli"
)

var commands = []cli.Command{serveCommand, bootstrapCommand, checkCommand, renderCommand, explainCommand, statusCommand, probeCommand, importCommand, versionCommand}

// oldPrograms are those of Kubermatic's nodeport-proxy. Under either name the
// binary is serve with fewer flags and other defaults.
var oldPrograms = []cli.Command{managerProgram, updaterProgram}

var program = cli.Program{Commands: commands, Aliases: oldPrograms}

func main() {
	os.Exit(program.Run(context.Background(), os.Args, cli.Call{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}))
}
