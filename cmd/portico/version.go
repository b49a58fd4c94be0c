package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/portico-proxy/portico/internal/cli"
)

// version is set for a release, with -ldflags "-X main.version=v1.2.3".
var version string

var versionCommand = cli.Command{
	Name:     "version",
	Summary:  "Print the version",
	About:    "Prints Portico's version, and the Go release and platform that it was built for.",
	Examples: []cli.Example{{Why: "Which build is this?", Line: "portico version"}},
	Declare: func(*cli.Flags) cli.Job {
		return func(_ context.Context, c cli.Call) error {
			_, err := fmt.Fprintf(c.Stdout, "portico %s (%s %s/%s)\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
			return err
		}
	},
}

// buildVersion falls back on what Go recorded: the tag or the commit of the
// checkout, or of the module that go install fetched.
func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
