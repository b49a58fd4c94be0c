package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/portico-proxy/portico/internal/cli"
	"github.com/portico-proxy/portico/internal/nginx"
)

var importCommand = cli.Command{
	Name:    "import",
	Summary: "Turn ingress-nginx's TCP and UDP ConfigMaps into annotations",
	About: "Reads ingress-nginx's TCP and UDP ConfigMaps, and prints a 'kubectl annotate' command for each Service, or patches. " +
		"It changes nothing. Entries that it cannot convert are listed on stderr, and the exit code is then 1.",
	Examples: []cli.Example{
		{Why: "From a cluster", Line: "kubectl -n ingress-nginx get configmap tcp-services -o yaml | portico import -tcp -"},
		{Why: "As patches for GitOps", Line: "portico import -tcp tcp.yaml -udp udp.yaml -o yaml"},
	},
	Declare: func(f *cli.Flags) cli.Job {
		var output string
		tcp := f.String("tcp", "", "FILE: The ConfigMap of TCP services; - is stdin.")
		udp := f.String("udp", "", "FILE: The ConfigMap of UDP services; - is stdin.")
		cli.Value(f, &output, "o", "kubectl", cli.OneOf("kubectl", "yaml"), "FORMAT: kubectl for commands, or yaml for patches.")
		return func(_ context.Context, c cli.Call) error {
			result, err := importNginx(*tcp, *udp, c.Stdin)
			if err != nil {
				return err
			}
			text := result.Commands()
			if output == "yaml" {
				text = result.Patches()
			}
			if _, err := io.WriteString(c.Stdout, text); err != nil {
				return err
			}
			for _, note := range result.Notes {
				_, _ = fmt.Fprintln(c.Stderr, "note:", note)
			}
			for _, skipped := range result.Skipped {
				_, _ = fmt.Fprintln(c.Stderr, "skipped:", skipped)
			}
			if len(result.Skipped) > 0 {
				return cli.ErrReported
			}
			return nil
		}
	},
}

func importNginx(tcp, udp string, stdin io.Reader) (nginx.Result, error) {
	switch {
	case tcp == "" && udp == "":
		return nginx.Result{}, cli.UsageErrorf("give -tcp FILE, -udp FILE or both")
	case tcp == cli.StdinPath && udp == cli.StdinPath:
		return nginx.Result{}, cli.UsageErrorf("only one of -tcp and -udp can read stdin")
	}
	var readers [2]io.Reader
	for i, path := range []string{tcp, udp} {
		if path == cli.StdinPath {
			readers[i] = stdin
		} else if path != "" {
			file, err := os.Open(path)
			if err != nil {
				return nginx.Result{}, err
			}
			defer func() { _ = file.Close() }()
			readers[i] = file
		}
	}
	if sameFile(readers[0], readers[1]) {
		readers[1] = readers[0]
	}
	return nginx.Import(readers[0], readers[1])
}

// sameFile reports whether both readers read one file, by whatever path.
func sameFile(a, b io.Reader) bool {
	var infos [2]os.FileInfo
	for i, reader := range []io.Reader{a, b} {
		if file, ok := reader.(*os.File); ok {
			infos[i], _ = file.Stat() // SameFile is false for nil, and reading reports the error
		}
	}
	return os.SameFile(infos[0], infos[1])
}
