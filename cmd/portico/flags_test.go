package main

import (
	"context"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/cli"
)

// dryRun runs a command line with no cluster to find and no time to serve.
func dryRun(t *testing.T, line string) (code int, stdout, stderr string) {
	t.Setenv("KUBECONFIG", os.DevNull)
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var out, errs strings.Builder
	args := strings.Fields(line)
	code = programNamed(args[0]).Run(ctx, args, cli.Call{Stdin: strings.NewReader(""), Stdout: &out, Stderr: &errs})
	return code, out.String(), errs.String()
}

func TestUsageErrors(t *testing.T) {
	for line, want := range map[string]string{
		"portico":                                   "Commands:",
		"portico stauts":                            `did you mean "status"?`,
		"portico help srve":                         `did you mean "serve"?`,
		"portico frobnicate":                        "the commands are serve, bootstrap,",
		"portico -f x serve":                        "the command comes before its flags",
		"portico serve --kubconfig=x":               "unknown flag -kubconfig; did you mean -kubeconfig?",
		"portico serve -sni-port=443":               "did you mean -envoy-sni-port?",
		"portico serve -name":                       "needs an argument: -name",
		"portico serve -access-log true":            "-flag=true",
		"portico serve -name=Edge_1":                "lower-case letters",
		"portico serve -namespace=a,B":              `"B": want a namespace's name`,
		"portico serve -external-names":             "needs -backend-cidrs",
		"portico serve -zone=eu/1":                  "want auto, or a zone",
		"portico serve -backend-cidrs=,":            "the list has no entry",
		"portico serve -backend-cidrs=10.0.0.0/33":  "want a network",
		"portico serve -bind-address=10.0.0.1:80":   "without a port",
		"portico serve -listen-address=8001":        "want HOST:PORT",
		"portico serve -envoy-sni-port=65536":       "want a port",
		"portico serve -envoy-stats-port=0":         "want a port from 1",
		"portico serve -drain-timeout=30":           "with its unit",
		"portico serve -drain-timeout=-1s":          "not negative",
		"portico serve -backends-from=slices":       "want auto, endpointslices, endpoints or pods",
		"portico serve -front-service=front":        "want NAMESPACE/NAME",
		"portico serve -publish-address=10.0.0.256": "want an IP address or a host name",
		"portico serve -tls-cert=c":                 "must be given together",
		"portico serve -tls-client-ca=c":            "needs -tls-cert",
		"portico serve -admission-address :8004":    "must be given together",
		"portico serve -admission-address :8003 -admission-cert a -admission-key b":   "both want port 8003",
		"portico serve -admission-address unix:/a -admission-cert a -admission-key b": "needs a TCP port",
		"portico serve -f -":                                         "for check, render and explain",
		"portico serve -envoy-sni-port=8002":                         "-envoy-stats-port and -envoy-sni-port both want port 8002",
		"portico serve -admin-address=:9001":                         "-admin-address and -envoy-admin-port both want port 9001",
		"portico serve -envoy-tunneling-port=9":                      "placeholder",
		"portico render -f x -front-service=a/b":                     "-front-service is for a cluster",
		"portico render -f x -kubeconfig=y":                          "-kubeconfig is for a cluster",
		"portico render -f x -namespace=y":                           "-namespace is for a cluster",
		"portico render x":                                           `unexpected argument "x"`,
		"portico explain":                                            "missing argument: NS/NAME",
		"portico explain a/b -f x c/d":                               `unexpected argument "c/d"`,
		"portico explain -f x -- a/b -o":                             `unexpected argument "-o"`,
		"portico explain 70000":                                      "not a port",
		"portico explain a/b -name=edge":                             "-name needs -f or -kubeconfig",
		"portico status -o=yaml":                                     "want text or json",
		"portico status -admin-address=":                             "no process to ask",
		"portico explain a/b -client=10.0.0.0/8":                     "want one IP address",
		"kubectl-portico serve":                                      "the commands are get, explain, status",
		"kubectl-portico get -o table":                               "want wide, json, yaml or name",
		"kubectl-portico get db -A":                                  "a name cannot be used with",
		"kubectl-portico -n get explain":                             "kubectl portico explain: missing argument: NAME",
		"kubectl-portico status --bogus":                             "Run 'kubectl portico status --help'",
		"portico import":                                             "give -tcp FILE",
		"portico import -tcp - -udp -":                               "only one",
		"portico bootstrap -max-heap=512":                            "at least 1Mi",
		"portico bootstrap -xds-address=portico":                     "is not HOST:PORT",
		"portico bootstrap -tls-cert=c -tls-key=k":                   "needs -tls-ca",
		"portico bootstrap -tls-ca=c":                                "needs -o FILE or -tls-sds-dir",
		"/envoy-manager -admin-address=":                             "envoy-manager: unknown flag -admin-address",
		"/lb-updater -lb-name=":                                      "want a Service's name",
		"portico serve -listen-address=unix:s -envoy-admin-socket=s": "both want unix:s",
	} {
		if code, stdout, stderr := dryRun(t, line); code != cli.ExitUsage || stdout != "" || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit code %d, stdout %q, and stderr should have %q:\n%s", line, code, stdout, want, stderr)
		}
	}
}

// These get as far as looking for the cluster.
func TestValidCommandLines(t *testing.T) {
	for _, line := range []string{
		"portico serve --log-format console -backends-from=Pods -admin-address= -reserved-ports= -namespace= -front-service=",
		"portico serve -listen-address=127.0.0.2:8002 -envoy-stats-address=127.0.0.3",
		"portico serve -envoy-admin-socket=s -envoy-sni-port=9001",
		"/envoy-manager -listen-address=:8001 -envoy-node-name=kube -envoy-admin-port=9001 -envoy-stats-port=8002 -envoy-sni-port=-1 " +
			"-envoy-tunneling-port=8088 -namespace= -log-format=Console -sni-listener-idle-timeout=0s -upstream-tcp-keepalive-time=-1s -upstream-tcp-keepalive-probes=0",
		"/bin/kubectl-portico -n status -A get -owide --request-timeout 5s",
		"/lb-updater -lb-namespace=tenant -lb-name=front -namespaced=true -expose-annotation-key=nodeport-proxy.k8s.io/expose-namespaced",
	} {
		if code, _, stderr := dryRun(t, line); code != cli.ExitFailed || !strings.Contains(stderr, "no cluster found") {
			t.Errorf("%s: exit code %d:\n%s", line, code, stderr)
		}
	}
}

func TestHelpHasExamplesThatParse(t *testing.T) {
	for _, cmd := range slices.Concat(commands, oldPrograms) {
		title := titleOf(cmd)
		code, help, _ := dryRun(t, title+" --help")
		if code != cli.ExitOK || len(cmd.Examples) == 0 {
			t.Errorf("%s: exit code %d, %d examples", title, code, len(cmd.Examples))
		}
		for _, e := range cmd.Examples {
			_, rest, found := strings.Cut(e.Line, title)
			args := strings.Fields(rest)
			if end := slices.IndexFunc(args, func(word string) bool { return strings.ContainsAny(word, "|>&") }); end >= 0 {
				args = args[:end]
			}
			arguments, err := flagsOf(cmd).ParseAll(args)
			if !found || err != nil || (len(arguments) == 1) != (cmd.Argument != "") || !strings.Contains(help, e.Line) {
				t.Errorf("%s: arguments %q, error %v", e.Line, arguments, err)
			}
		}
	}
}

func TestPluginHelpHasExamplesThatParse(t *testing.T) {
	for _, cmd := range []cli.Command{kubectlGet, kubectlExplain, kubectlStatus} {
		code, help, _ := dryRun(t, "kubectl-portico help "+cmd.Name)
		for _, e := range cmd.Examples {
			if checkCall(t, strings.Fields(e.Line)); code != cli.ExitOK || !strings.Contains(help, e.Line) || !strings.Contains(help, "-n, --namespace") {
				t.Errorf("%s: exit code %d:\n%s", cmd.Name, code, help)
			}
		}
	}
}

func titleOf(cmd cli.Command) string {
	if _, old := cli.Find(oldPrograms, cmd.Name); old {
		return cmd.Name
	}
	return "portico " + cmd.Name
}

func flagsOf(cmd cli.Command) *cli.Flags {
	f := cli.NewFlags()
	cmd.Declare(f)
	return f
}
