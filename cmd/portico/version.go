package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set for a release, with -ldflags "-X main.version=v1.2.3".
var version string

var versionCommand = command{
	name:     "version",
	summary:  "Print the version",
	about:    "Prints Portico's version, and the Go release and platform that it was built for.",
	examples: []example{{"Which build is this?", "portico version"}},
	declare: func(*flags) job {
		return func(_ context.Context, c call) error {
			_, err := fmt.Fprintf(c.stdout, "portico %s (%s %s/%s)\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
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
