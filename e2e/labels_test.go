package e2e

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

// labelledManifest has names that end as ports and protocols do, and a listener on another number.
const labelledManifest = `
apiVersion: v1
kind: Service
metadata: {name: db-1-udp, namespace: shop-2, annotations: {portico/expose: "53, 5353:53"}}
spec: {ports: [{name: a, port: 53}, {name: b, port: 53, protocol: UDP}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: db, namespace: shop-2, labels: {kubernetes.io/service-name: db-1-udp}}
addressType: IPv4
ports: [{name: a, port: %[1]d}, {name: b, port: %[1]d, protocol: UDP}]
endpoints: [{addresses: [%[2]s]}]
`

var (
	seriesLine  = regexp.MustCompile(`(?m)^(\w+)\{(.*)\} `)
	seriesLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// seriesOf returns each series of a scrape, under its name and Envoy's own labels, with the labels that Portico adds.
func seriesOf(scrape string) map[string]string {
	series := map[string]string{}
	for _, line := range seriesLine.FindAllStringSubmatch(scrape, -1) {
		labels := seriesLabel.FindAllString(line[2], -1)
		slices.Sort(labels)
		var envoys, ours []string
		for _, label := range labels {
			if strings.HasPrefix(label, "portico_") {
				ours = append(ours, label)
			} else {
				envoys = append(envoys, label)
			}
		}
		series[line[1]+"{"+strings.Join(envoys, ",")+"}"] = strings.Join(ours, ",")
	}
	return series
}

// withoutTags returns a bootstrap with only Envoy's default tags.
func withoutTags(t *testing.T, bootstrap string) string {
	var config unstructured.Unstructured
	rig.Must(t, yaml.Unmarshal([]byte(bootstrap), &config.Object))
	unstructured.RemoveNestedField(config.Object, "stats_config", "stats_tags")
	text, err := yaml.Marshal(config.Object)
	rig.Must(t, err)
	return string(text)
}

func TestServiceLabelsChangeNoSeries(t *testing.T) {
	t.Parallel()
	const namespace, all = `portico_namespace="shop-2"`, `portico_namespace="shop-2",portico_port="53",portico_service="db-1-udp"`
	for stats, onClusters := range map[string]string{"lean": all, "full": all, "nodeport-proxy": namespace} {
		t.Run(stats, func(t *testing.T) {
			t.Parallel()
			pod := rig.NewMock(t)
			portico := rig.PorticoOnFiles(t, rig.File(t, "db.yaml", fmt.Sprintf(labelledManifest, rig.MockPort, pod)), rig.Options{})
			portico.WaitReady()
			scrape := func(bootstrap string) map[string]string {
				e := rig.StartEnvoy(t, bootstrap)
				defer e.Kill()
				e.WaitLive()
				reachesAll(t, []rig.Target{portico.At(53), portico.At(5353), portico.At(53).UDP(), portico.At(5353).UDP()}, pod)
				return seriesOf(e.Get("/stats/prometheus"))
			}
			bootstrap := portico.Bootstrap("-stats", stats)
			before, after := scrape(withoutTags(t, bootstrap)), scrape(bootstrap)
			if diff := cmp.Diff(slices.Sorted(maps.Keys(before)), slices.Sorted(maps.Keys(after))); diff != "" {
				t.Errorf("-without the tags +with them:\n%s", diff)
			}

			scopes := map[string]bool{}
			for series, got := range after {
				want := ""
				if strings.Contains(series, "db-1-udp") {
					scope := strings.Split(series, "_")[1]
					scopes[scope], want = true, all
					if scope == "cluster" {
						want = onClusters
					}
				}
				if got != want {
					t.Errorf("%s has {%s}, want {%s}", series, got, want)
				}
			}
			if got := slices.Sorted(maps.Keys(scopes)); !slices.Equal(got, []string{"cluster", "listener", "udp"}) {
				t.Errorf("the Service has series of %v", got)
			}
		})
	}
}
