package main

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/portico-proxy/portico/internal/nginx"
)

var importCommand = command{
	name:    "import",
	summary: "Turn ingress-nginx's TCP and UDP ConfigMaps into annotations",
	about: "Reads ingress-nginx's TCP and UDP ConfigMaps, and prints a 'kubectl annotate' command for each Service, or patches. " +
		"It changes nothing. What it cannot carry over goes to stderr, and the exit code is then 1.",
	examples: []example{
		{"From a cluster", "kubectl -n ingress-nginx get configmap tcp-services -o yaml | portico import -tcp -"},
		{"As patches for GitOps", "portico import -tcp tcp.yaml -udp udp.yaml -o yaml"},
	},
	declare: func(f *flags) job {
		var output string
		tcp := f.String("tcp", "", "FILE: The ConfigMap of TCP services; - is stdin.")
		udp := f.String("udp", "", "FILE: The ConfigMap of UDP services; - is stdin.")
		value(f, &output, "o", "kubectl", oneOf("kubectl", "yaml"), "FORMAT: kubectl for commands, or yaml for patches.")
		return func(_ context.Context, c call) error {
			result, err := importNginx(*tcp, *udp, c.stdin)
			if err != nil {
				return err
			}
			write := result.WriteKubectl
			if output == "yaml" {
				write = result.WriteYAML
			}
			if err := write(c.stdout); err != nil {
				return err
			}
			for _, note := range result.Notes {
				_, _ = fmt.Fprintln(c.stderr, "note:", note)
			}
			for _, skipped := range result.Skipped {
				_, _ = fmt.Fprintln(c.stderr, "skipped:", skipped)
			}
			if len(result.Skipped) > 0 {
				return errReported
			}
			return nil
		}
	},
}

func importNginx(tcp, udp string, stdin io.Reader) (nginx.Result, error) {
	switch {
	case tcp == "" && udp == "":
		return nginx.Result{}, wrongCallf("give -tcp FILE, -udp FILE or both")
	case tcp == stdinPath && udp == stdinPath:
		return nginx.Result{}, wrongCallf("only one of -tcp and -udp can read stdin")
	}
	var readers [2]io.Reader
	for i, path := range []string{tcp, udp} {
		if path == stdinPath {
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
	return nginx.Import(readers[0], readers[1])
}
