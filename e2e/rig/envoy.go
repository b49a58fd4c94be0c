package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// DrainTime is how long Envoy keeps the connections of a changed listener, unless
// StartEnvoy is given another --drain-time-s.
const DrainTime = time.Second

// Envoy is a running Envoy with one worker. Its node id is "kube".
type Envoy struct {
	*Process
	admin *http.Client
}

// StartEnvoy starts Envoy on a configuration in YAML or JSON that has an admin
// interface, and waits for that to answer. A flag, as "--name" and "value",
// replaces the rig's.
func StartEnvoy(t testing.TB, config string, flags ...string) *Envoy {
	t.Helper()
	return startEnvoy(t, []string{Tool(t, "envoy")}, config, flags...)
}

// StartEnvoyWithoutLowPorts starts an Envoy that may not bind a port below 1024.
func StartEnvoyWithoutLowPorts(t testing.TB, config string) *Envoy {
	t.Helper()
	return startEnvoy(t, []string{Tool(t, "setpriv"), "--bounding-set=-net_bind_service", Tool(t, "envoy")}, config)
}

// startEnvoy takes the words of a command that runs Envoy.
func startEnvoy(t testing.TB, command []string, config string, flags ...string) *Envoy {
	t.Helper()
	addressPath := filepath.Join(Dir(t), "admin")
	args := append([]string{"-c", File(t, "envoy.yaml", config), "--admin-address-path", addressPath, "--disable-hot-restart"}, flags...)
	for _, pair := range [][]string{
		{"--concurrency", "1"}, {"--drain-time-s", fmt.Sprint(DrainTime.Seconds())}, {"--log-level", "warn"},
		{"--service-node", "kube"}, {"--service-cluster", "kube"}, {"--file-flush-interval-msec", "100"},
	} {
		if !slices.Contains(flags, pair[0]) {
			args = append(args, pair...)
		}
	}
	dialAdmin := func(ctx context.Context, _, _ string) (net.Conn, error) {
		address, err := os.ReadFile(addressPath)
		if err != nil {
			return nil, err
		}
		network := "unix"
		if _, err := netip.ParseAddrPort(string(address)); err == nil {
			network = "tcp"
		}
		return new(net.Dialer).DialContext(ctx, network, string(address))
	}
	e := &Envoy{
		Process: Start(t, Command{Path: command[0], Args: slices.Concat(command[1:], args)}),
		admin:   &http.Client{Timeout: replyTimeout, Transport: &http.Transport{DialContext: dialAdmin, DisableKeepAlives: true}},
	}
	e.await(func() error { _, err := e.get("/server_info"); return err })
	return e
}

// Validate returns Envoy's complaint about a configuration, if it has one.
func Validate(t testing.TB, config string) error {
	t.Helper()
	result := Run(t, Command{Path: Tool(t, "envoy"), Args: []string{
		"--mode", "validate", "-c", File(t, "envoy.yaml", config), "--concurrency", "1", "--log-level", "warn",
	}})
	if result.Code != 0 {
		return errors.New(result.Stderr)
	}
	return nil
}

func (e *Envoy) get(path string) (string, error) { return get(e.admin, "http://envoy"+path) }

// Get reads a path of the admin interface.
func (e *Envoy) Get(path string) string {
	e.t.Helper()
	text, err := e.get(path)
	Must(e.t, err)
	return text
}

// Post posts to a path of the admin interface.
func (e *Envoy) Post(path string) {
	e.t.Helper()
	_, err := body(e.admin.Post("http://envoy"+path, "", nil))
	Must(e.t, err)
}

// WaitLive waits until Envoy has its first configuration and takes connections.
func (e *Envoy) WaitLive() {
	e.t.Helper()
	e.await(func() error {
		const started = "listener_manager.workers_started"
		text, err := e.get("/stats?filter=" + started)
		if err == nil && !strings.Contains(text, started+": 1") {
			err = errors.New("no first configuration has reached Envoy")
		}
		return err
	})
}

// WaitDrained waits until Envoy has closed all that it means to close for the
// changes that it has taken. Only then does a living connection prove anything.
func (e *Envoy) WaitDrained() {
	e.t.Helper()
	e.WaitStat("listener_manager.total_listeners_warming", 0)
	e.WaitStat("listener_manager.total_listeners_draining", 0)
	e.WaitStat("listener_manager.total_filter_chains_draining", 0)
}

func (e *Envoy) stats(pattern string) map[string]string {
	e.t.Helper()
	stats := map[string]string{}
	for line := range strings.Lines(e.Get("/stats?filter=" + url.QueryEscape(pattern))) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
		stats[name] = value
	}
	return stats
}

// Stats returns the counters and gauges whose names match a regular expression.
func (e *Envoy) Stats(pattern string) map[string]int {
	e.t.Helper()
	numbers := map[string]int{}
	for name, value := range e.stats(pattern) {
		if n, err := strconv.Atoi(value); err == nil {
			numbers[name] = n
		}
	}
	return numbers
}

// Stat returns a counter or gauge, which must exist.
func (e *Envoy) Stat(name string) int {
	e.t.Helper()
	value, err := e.stat(name)
	Must(e.t, err)
	return value
}

// WaitStat waits until a counter or gauge exists and has a value.
func (e *Envoy) WaitStat(name string, want int) {
	e.t.Helper()
	Eventually(e.t, func() error {
		got, err := e.stat(name)
		if err == nil && got != want {
			err = fmt.Errorf("%s is %d, want %d", name, got, want)
		}
		return err
	})
}

func (e *Envoy) stat(name string) (int, error) {
	e.t.Helper()
	value, found := e.Stats("^" + regexp.QuoteMeta(name) + "$")[name]
	if !found {
		return 0, fmt.Errorf("there is no stat %s", name)
	}
	return value, nil
}

// Changes returns the counts of listeners and clusters added, modified and removed.
func (e *Envoy) Changes() map[string]int {
	e.t.Helper()
	changes := e.Stats(`^(listener_manager\.listener|cluster_manager\.cluster)_(added|modified|removed)$`)
	if len(changes) != 6 {
		e.t.Fatalf("Envoy lacks some of the six stats of changes: %v", changes)
	}
	return changes
}

// Version returns Portico's version as Envoy shows it.
func (e *Envoy) Version() string {
	e.t.Helper()
	const name = "cluster_manager.cds.version_text"
	return strings.Trim(e.stats(name)[name], `"`)
}

// Listeners returns the active dynamic listeners of the config dump, by name.
func (e *Envoy) Listeners() map[string]json.RawMessage {
	e.t.Helper()
	return e.dump("dynamic_listeners", "active_state", "listener")
}

// Clusters returns the active dynamic clusters of the config dump, by name.
func (e *Envoy) Clusters() map[string]json.RawMessage {
	e.t.Helper()
	return e.dump("dynamic_active_clusters", "cluster")
}

// Routes returns the dynamic route configurations of the config dump, by name.
func (e *Envoy) Routes() map[string]json.RawMessage {
	e.t.Helper()
	return e.dump("dynamic_route_configs", "route_config")
}

// Secrets returns the active dynamic secrets of the config dump, by name.
func (e *Envoy) Secrets() map[string]json.RawMessage {
	e.t.Helper()
	return e.dump("dynamic_active_secrets", "secret")
}

// dump returns what each entry of a section holds under a path of keys.
func (e *Envoy) dump(section string, path ...string) map[string]json.RawMessage {
	e.t.Helper()
	var dump struct{ Configs []json.RawMessage }
	Must(e.t, json.Unmarshal([]byte(e.Get("/config_dump?resource="+section)), &dump))
	resources := map[string]json.RawMessage{}
	for _, entry := range dump.Configs {
		for _, key := range path {
			entry = field(entry, key)
		}
		if entry != nil {
			var name string
			Must(e.t, json.Unmarshal(field(entry, "name"), &name))
			resources[name] = entry
		}
	}
	return resources
}

// field returns nil unless the JSON is an object with that key.
func field(object json.RawMessage, key string) json.RawMessage {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(object, &fields)
	return fields[key]
}
