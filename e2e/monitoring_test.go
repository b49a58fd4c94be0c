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
	for _, name := range names {
		if !regexp.MustCompile(`(?m)^` + name + `[{ ]|[{,]` + name + `=`).MatchString(scrape) {
			i.t.Errorf("no scrape has %s", name)
		}
	}
}
