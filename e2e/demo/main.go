// Command demo runs Portico on a folder of manifests, with a real Envoy and two
// small backends, all on loopback. It is what `make demo` starts.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"
)

// The first address is the example's nodePort; the others are Portico's defaults.
const (
	nodePort     = "127.0.0.1:30080"
	xds          = "127.0.0.1:8001"
	envoyStats   = "127.0.0.1:8002"
	porticoAdmin = "127.0.0.1:8003"
	envoyAdmin   = "127.0.0.1:9001"
)

// backends are the endpoints that the example lists.
var backends = map[string]string{"blue": "127.0.0.1:18081", "green": "127.0.0.1:18082"}

const startTimeout = time.Minute

const next = `
Now edit the example, and Envoy follows when you save:
  %[1]s/endpoints.yaml   set one "ready" to false, and only the other backend answers
  %[1]s/service.yaml     set portico/expose to "false", and the port closes
From another terminal:
  curl http://` + nodePort + `/
  %[2]s status
  %[2]s explain demo/hello
`

func main() {
	portico := flag.String("portico", "portico", "the portico binary")
	envoy := flag.String("envoy", "envoy", "the Envoy binary")
	once := flag.Bool("once", false, "exit after showing the answers")
	flag.Parse()
	if flag.NArg() != 1 {
		fmt.Fprintln(os.Stderr, "usage: demo [flags] FOLDER")
		os.Exit(2)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, *portico, *envoy, flag.Arg(0), *once)
	if err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
	stop()
}

func run(ctx context.Context, portico, envoy, folder string, once bool) error {
	// Envoy would share a port with another Envoy, and the demo would show that one.
	for _, address := range []string{nodePort, xds, envoyStats, porticoAdmin, envoyAdmin} {
		l, err := net.Listen("tcp", address)
		if err != nil {
			return fmt.Errorf("the demo needs %s: %w", address, err)
		}
		_ = l.Close()
	}
	for name, address := range backends {
		if err := startBackend(name, address); err != nil {
			return err
		}
	}

	scratch, err := os.MkdirTemp("", "portico-demo")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	bootstrap := filepath.Join(scratch, "envoy.yaml")
	if output, err := command(ctx, portico, "bootstrap", "-o", bootstrap).CombinedOutput(); err != nil {
		return fmt.Errorf("%w: %s", err, output)
	}

	// The end of either program ends the demo, and the demo's end ends both.
	var programs sync.WaitGroup
	defer programs.Wait()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	for _, cmd := range []*exec.Cmd{
		command(ctx, portico, "serve", "-f", folder, "-bind-address", "127.0.0.1", "-log-format", "console"),
		command(ctx, envoy, "-c", bootstrap, "--disable-hot-restart", "--concurrency", "1", "--drain-time-s", "5", "--log-level", "error"),
	} {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		programs.Go(func() { end(fmt.Errorf("%s: %w", cmd.Args[0], cmp.Or(cmd.Run(), errors.New("ended")))) })
	}

	if err := show(ctx); err != nil {
		return err
	}
	fmt.Printf(next, folder, portico)
	if once {
		return nil
	}
	fmt.Println("Ctrl-C stops the demo.")
	<-ctx.Done()
	return context.Cause(ctx)
}

func startBackend(name, address string) error {
	l, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("starting the backend %s: %w", name, err)
	}
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, "hello from %s (%s)\n", name, address)
		}))
	}()
	return nil
}

// command prints a command line, and prepares to run it until ctx ends.
func command(ctx context.Context, program string, args ...string) *exec.Cmd {
	fmt.Println("$", program, strings.Join(args, " "))
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = endWithParent()
	return cmd
}

func show(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, errors.New("no answer in time; does the example still expose that port?"))
	defer cancel()
	for _, url := range []string{
		"http://" + nodePort + "/",
		"http://" + nodePort + "/",
		"http://" + envoyStats + "/healthz",
		"http://" + envoyStats + "/stats?filter=hello.*(cx_total|healthy)",
	} {
		answer, err := get(ctx, url)
		for ; err != nil; answer, err = get(ctx, url) {
			select {
			case <-ctx.Done():
				return fmt.Errorf("%w\n%w", context.Cause(ctx), err)
			case <-time.After(100 * time.Millisecond):
			}
		}
		fmt.Printf("\n$ curl '%s'\n%s\n", url, answer)
	}
	return nil
}

// get returns the body of a 200, or its status if it has none.
func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	// Envoy balances connections, so each request takes a new one.
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s: %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	if len(body) == 0 {
		return response.Status, err
	}
	return strings.TrimSpace(string(body)), err
}
