package main

import (
	"context"
	"errors"
	"slices"

	"github.com/portico-proxy/portico/internal/board"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/report"
	"github.com/portico-proxy/portico/internal/writeback"
)

var explainCommand = command{
	name:     "explain",
	argument: "NS/NAME | PORT[/udp] | HOSTNAME",
	summary:  "Show how one Service is exposed, or why it is not",
	about: "Shows how a Service is exposed, endpoint by endpoint, or why it is not. For a port or a hostname it shows " +
		"the Service that has it, and those that asked for it in vain. It asks the process at -admin-address; " +
		"with -f or -kubeconfig it plans by itself, and then takes the flags that serve has.",
	examples: []example{
		{"Ask the Portico in a pod", "kubectl -n portico exec deploy/portico -c portico -- portico explain shop/db"},
		{"Who has this port?", "portico explain 53/udp"},
		{"Before applying anything", "portico explain db.example.com -f ./services -envoy-sni-port 443"},
	},
	declare: func(f *flags) job {
		o := &options{}
		var output format
		output.declare(f)
		o.declare(f)
		f.Lookup("kubeconfig").Usage = "FILE: Plan from this cluster, and ask no process."
		f.Lookup("admin-address").Usage = askUsage
		return func(ctx context.Context, c call) error {
			query, err := report.ParseQuery(c.argument)
			if err != nil {
				return wrongCall{err}
			}
			explanation, err := o.explain(ctx, query, f.given(), c)
			if err != nil {
				return err
			}
			if explanation.NotFound == "" || output == "json" {
				if err := output.print(c.stdout, explanation); err != nil {
					return err
				}
			}
			return verdict(explanation)
		}
	},
}

// verdict is that of the Service which the query leads to, not of its rivals.
func verdict(x report.Explanation) error {
	switch {
	case len(x.Services) == 0:
		return errors.New(model.Text(x.NotFound, 1024))
	case x.Services[0].Refused:
		return errReported
	}
	return nil
}

func (o *options) explain(ctx context.Context, query report.Query, given []string, c call) (report.Explanation, error) {
	if len(o.files) == 0 && !slices.Contains(given, "kubeconfig") {
		if i := slices.IndexFunc(given, func(name string) bool { return name != "o" && name != "admin-address" }); i >= 0 {
			return report.Explanation{}, wrongCallf("-%s needs -f or -kubeconfig: a running Portico answers by its own flags", given[i])
		}
		client, err := clientOf(o.admin)
		if err != nil {
			return report.Explanation{}, err
		}
		explanation, err := client.Explain(ctx, query)
		return explanation, withAdvice(err, "or plan without one by -f or -kubeconfig")
	}

	planner, err := o.planOnce(ctx, given, c)
	if err != nil {
		return report.Explanation{}, err
	}
	view := report.View{
		// One Envoy that has accepted everything: the explanation says so.
		Answers:  model.Answers{Envoys: 1},
		Exposure: writeback.Exposure,
		Explanation: func(_ context.Context, name model.Name) (model.Explanation, bool, error) {
			explanation, found := planner.Explain(name)
			return explanation, found, nil
		},
	}
	for _, outcome := range planner.Outcomes() {
		view.Entries = append(view.Entries, board.Entry{Outcome: outcome})
	}
	explanation, err := view.Explain(ctx, query)
	explanation.PlannedFrom = "the cluster"
	if len(o.files) > 0 {
		explanation.PlannedFrom = "files"
	}
	return explanation, err
}
