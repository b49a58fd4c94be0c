package e2e

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/portico-proxy/portico/e2e/rig"
)

// scrapedName matches the names of metrics and labels that come from Envoy or Portico.
var scrapedName = regexp.MustCompile(`\b(envoy|portico|process|go)_\w+`)

// perService matches a query's use of a metric that has a series for each Service.
var perService = regexp.MustCompile(`envoy_(cluster|listener|udp)_\w+\{`)

// checkMonitoring scrapes a pod as the installed PodMonitor says, and looks there
// for all that the installed dashboard and alerts name.
func checkMonitoring(i *installation, pod *rig.RunningPod) {
	installed := func(object, path string) []byte {
		result := i.AtHome().Kubectl("get", object, "-o", "jsonpath={"+path+"}")
		if result.Code != 0 {
			i.t.Fatal(result.Stderr)
		}
		return []byte(result.Stdout)
	}
	var endpoints []struct{ Port, Path string }
	var groups []struct{ Rules []struct{ Expr string } }
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct{ Targets []struct{ Expr string } }
	}
	rig.Must(i.t, json.Unmarshal(installed("podmonitor/"+i.name, ".spec.podMetricsEndpoints"), &endpoints))
	rig.Must(i.t, json.Unmarshal(installed("prometheusrule/"+i.name, ".spec.groups"), &groups))
	rig.Must(i.t, json.Unmarshal(installed("configmap/"+i.name+"-dashboard", `.data.portico\.json`), &dashboard))

	var queries []string
	for _, rule := range groups[0].Rules {
		if queries = append(queries, rule.Expr); !strings.Contains(rule.Expr, fmt.Sprintf("installation=%q", i.name)) {
			i.t.Errorf("this rule would fire for other installations too: %s", rule.Expr)
		}
	}
	for _, variable := range dashboard.Templating.List {
		queries = append(queries, variable.Query)
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for _, query := range queries[:len(groups[0].Rules)] {
		if perService.MatchString(query) && strings.Count(query, "portico_namespace,") != len(perService.FindAllString(query, -1)) {
			i.t.Errorf("this alert cannot be routed by namespace: %s", query)
		}
	}
	for _, query := range queries[len(groups[0].Rules)+len(dashboard.Templating.List):] {
		if strings.Count(query, `portico_namespace=~"$namespace"`) != len(perService.FindAllString(query, -1)) {
			i.t.Errorf("this panel does not filter by namespace: %s", query)
		}
	}
	names := scrapedName.FindAllString(strings.Join(queries, "\n"), -1)
	if len(names) < 50 {
		i.t.Fatalf("the queries have only these names: %v", names)
	}

	var scrape string
	for _, endpoint := range endpoints {
		text, err := rig.Get(pod.URL(endpoint.Port, endpoint.Path))
		rig.Must(i.t, err)
		scrape += text
	}
	hasGauge := !rig.EnvoyBefore(i.t, "1.37")
	for _, name := range names {
		scraped := regexp.MustCompile(`(?m)^` + name + `[{ ]|[{,]` + name + `=`).MatchString(scrape)
		if want := hasGauge || name != connectionGauge; scraped != want {
			i.t.Errorf("whether a scrape has %s: %v, want %v", name, scraped, want)
		}
	}
	if hasGauge {
		checkConnectionGauge(i, pod)
	}
}

// connectionGauge is the one name that Envoy 1.36 lacks, as the docs say.
const connectionGauge = "envoy_overload_envoy_resource_monitors_global_downstream_max_connections_pressure"

// checkConnectionGauge shows that it is the percentage which an alert takes it
// for, on a pod that may have 50 connections.
func checkConnectionGauge(i *installation, pod *rig.RunningPod) {
	for range 10 {
		rig.Hold(i.t, rig.At(pod.Addr, 53))
	}
	rig.Eventually(i.t, func() error {
		gauge, err := rig.Get(pod.URL("stats", "/stats?filter=max_connections.pressure"))
		if err == nil && !regexp.MustCompile(`pressure: [23]\d\n`).MatchString(gauge) {
			return fmt.Errorf("with a fifth of the connections: %s", gauge)
		}
		return err
	})
}
