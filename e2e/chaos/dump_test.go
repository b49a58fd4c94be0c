package chaos

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
	"github.com/portico-proxy/portico/internal/model"
)

// object is decoded JSON.
type object = map[string]any

// configuration has listeners, clusters and secrets by name.
type configuration struct {
	Listeners, Clusters, Secrets map[string]object
	// Hosts are each cluster's addresses. A dump holds no more of what came by EDS.
	Hosts map[string][]string
}

type socket struct {
	Address struct {
		SocketAddress struct {
			Address, Protocol string
			Port              int `json:"port_value"`
		} `json:"socket_address"`
	}
}

func (s socket) String() string { return fmt.Sprint(s.Address.SocketAddress) }

func newConfiguration() configuration {
	return configuration{map[string]object{}, map[string]object{}, map[string]object{}, map[string][]string{}}
}

// addSecret leaves out the private key, which a dump hides.
func (c configuration) addSecret(secret object) {
	if certificate, ok := secret["tls_certificate"].(object); ok {
		delete(certificate, "private_key")
	}
	c.Secrets[secret["name"].(string)] = secret
}

func decode[T any](t *testing.T, raw []byte) (value T) {
	t.Helper()
	rig.Must(t, json.Unmarshal(raw, &value))
	return value
}

// unknownFields are the fields that the Envoy under test ignores, and so does not dump.
func unknownFields(t *testing.T) []string {
	t.Helper()
	if !rig.EnvoyBefore(t, "1.37") {
		return nil
	}
	return []string{
		"per_connection_buffer_high_watermark_timeout",
		"upstream_connect_mode", "max_early_data_bytes", "proxy_protocol_tlv_merge_policy",
	}
}

// rendered returns what `portico render` prints, without the unknown fields.
func rendered(t *testing.T, flags []string, env ...string) configuration {
	t.Helper()
	result := rig.Run(t, rig.Command{Path: rig.Binary(t), Args: append([]string{"render"}, flags...), Env: env})
	raw, err := yaml.YAMLToJSON([]byte(result.Stdout))
	if err != nil || result.Stdout == "" {
		t.Fatalf("render: %v\n%s", err, result.Stderr)
	}
	static := decode[struct {
		Resources struct{ Listeners, Clusters, Secrets []json.RawMessage } `json:"static_resources"`
	}](t, raw).Resources

	c := newConfiguration()
	for _, raw := range static.Listeners {
		listener := decode[object](t, raw)
		c.Listeners[listener["name"].(string)] = listener
	}
	for _, raw := range static.Secrets {
		// Envoy asks only for those that a filter chain names.
		if secret := decode[object](t, raw); strings.Contains(fmt.Sprint(c.Listeners), fmt.Sprintf("name:%s]", secret["name"])) {
			c.addSecret(secret)
		}
	}
	for _, raw := range static.Clusters {
		cluster := decode[struct {
			Name       string
			Assignment struct {
				Endpoints []struct {
					Hosts []struct {
						Endpoint socket
						Metadata json.RawMessage
					} `json:"lb_endpoints"`
				}
			} `json:"load_assignment"`
		}](t, raw)
		c.Clusters[cluster.Name] = decode[object](t, raw)
		for _, tier := range cluster.Assignment.Endpoints {
			for _, host := range tier.Hosts {
				// A running Envoy loses a formerly active pod once it has closed its connections.
				if !bytes.Contains(host.Metadata, []byte("cut-off")) {
					c.Hosts[cluster.Name] = append(c.Hosts[cluster.Name], host.Endpoint.String())
				}
			}
		}
		slices.Sort(c.Hosts[cluster.Name])
	}
	for _, field := range unknownFields(t) {
		for _, resources := range []map[string]object{c.Listeners, c.Clusters} {
			for _, resource := range resources {
				forEachObject(resource, func(o object) { delete(o, field) })
			}
		}
	}
	return c
}

// dumped returns what an Envoy runs, with routes and the names of secrets as render has them.
func dumped(t *testing.T, envoy *rig.Envoy) configuration {
	t.Helper()
	resource := func(raw []byte) object {
		o := decode[object](t, raw)
		delete(o, "@type")
		return o
	}
	c := newConfiguration()
	for name, raw := range envoy.Listeners() {
		c.Listeners[name] = resource(raw)
		forEachObject(c.Listeners[name], func(o object) { delete(o, "sds_config") })
	}
	// Render leaves it out, since a static Envoy that may not bind port 9 would not start.
	delete(c.Listeners, model.PlaceholderListener)
	for _, raw := range envoy.Secrets() {
		c.addSecret(resource(raw))
	}
	for name, raw := range envoy.Routes() {
		forEachObject(c.Listeners[name], func(o object) {
			if o["rds"] != nil {
				delete(o, "rds")
				o["route_config"] = resource(raw)
			}
		})
	}
	for name, raw := range envoy.Clusters() {
		c.Clusters[name] = resource(raw)
	}
	for _, cluster := range decode[struct {
		Clusters []struct {
			Name    string
			Dynamic bool     `json:"added_via_api"`
			Hosts   []socket `json:"host_statuses"`
		} `json:"cluster_statuses"`
	}](t, []byte(envoy.Get("/clusters?format=json"))).Clusters {
		for _, host := range cluster.Hosts {
			if cluster.Dynamic {
				c.Hosts[cluster.Name] = append(c.Hosts[cluster.Name], host.String())
			}
		}
		slices.Sort(c.Hosts[cluster.Name])
	}
	return c
}

func forEachObject(value any, visit func(object)) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			forEachObject(item, visit)
		}
	case object:
		for _, field := range value {
			forEachObject(field, visit)
		}
		visit(value)
	}
}

// diff compares a rendered configuration with a dumped one, which it edits.
func (c configuration) diff(dump configuration) string {
	for name, cluster := range dump.Clusters {
		if static := c.Clusters[name]; static != nil && cluster["type"] == "EDS" {
			delete(cluster, "eds_cluster_config")
			cluster["type"], cluster["load_assignment"] = static["type"], static["load_assignment"]
			// Only by EDS can a change of endpoints leave nothing but ejected pods.
			const common, threshold = "common_lb_config", "healthy_panic_threshold"
			cluster[common].(object)[threshold] = static[common].(object)[threshold]
		}
	}
	return cmp.Diff(c, dump)
}
