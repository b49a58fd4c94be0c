package traffic

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/sidecar"
)

// query says which stats to read. Envoy answers on its main thread, where each stat
// in the answer holds up its configuration. So a poll reads the counters of
// failures, which a healthy port never uses, and more only for some clusters.
type query struct {
	// everything is for a person who asks. Otherwise the clusters in detailed also
	// get the stats that tell how their other connects go.
	everything bool
	detailed   sets.Set[string]
}

// maxDetailed is how many clusters a request names. For more it asks for all.
const maxDetailed = 100

var detailStats = []Stat{Healthy, Attempts, Connected}

func (q query) hasDetail(b *model.Backend) bool { return q.everything || q.detailed.Has(b.Name) }

func (q query) filter() string {
	always, detail := slices.Clone(shedStats), []string(nil)
	for _, suffix := range slices.Sorted(maps.Keys(statsBySuffix)) {
		switch stat := statsBySuffix[suffix]; {
		case q.everything || stat != Active && !slices.Contains(detailStats, stat):
			always = append(always, suffix)
		case stat != Active:
			detail = append(detail, suffix)
		}
	}
	switch {
	case len(q.detailed) == 0:
		return anyOf(always) + "$"
	case len(q.detailed) > maxDetailed:
		return anyOf(append(always, detail...)) + "$"
	}
	return anyOf(always) + `$|^cluster\.` + anyOf(sets.List(q.detailed)) + `\.` + anyOf(detail) + "$"
}

func anyOf(texts []string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		quoted[i] = regexp.QuoteMeta(text)
	}
	return "(" + strings.Join(quoted, "|") + ")"
}

func (q query) read(ctx context.Context, envoy *sidecar.Admin) (Stats, error) {
	all, err := envoy.Series(ctx, q.filter())
	byName := make(map[string]uint64, len(all))
	for series, value := range all {
		byName[nameOfSeries(series)] += value
	}
	stats := ParseStats(byName)
	stats.query = q
	return stats, err
}

// seriesParts finds the scope, the stat and the resource in a series such as
// envoy_cluster_upstream_cx_total{envoy_cluster_name="shop/db-5432"}.
var seriesParts = regexp.MustCompile(`^envoy_(cluster|listener|udp)_(\w+)\{.*envoy_(?:cluster_name|listener_address|udp_prefix)="([^"]*)"`)

// dotted has our stats' names by their form in Prometheus, which has no dots.
var dotted = func() map[string]string {
	names := map[string]string{}
	for _, name := range slices.AppendSeq(slices.Clone(shedStats), maps.Keys(statsBySuffix)) {
		names[strings.ReplaceAll(name, ".", "_")] = name
	}
	return names
}()

// nameOfSeries returns the name that a series has in Envoy's own format.
func nameOfSeries(series string) string {
	if parts := seriesParts.FindStringSubmatch(series); parts != nil {
		return parts[1] + "." + parts[3] + "." + dotted[parts[2]]
	}
	metric, _, _ := strings.Cut(strings.TrimPrefix(series, "envoy_"), "{")
	return dotted[metric]
}
