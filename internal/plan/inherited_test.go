package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/portico-proxy/portico/internal/model"
)

func TestInheritedRangesAreListed(t *testing.T) {
	conditions := func(config func(*Config), objects ...object) model.Conditions {
		c := testConfig()
		config(&c)
		p := New(c)
		for _, o := range objects {
			p.Set(o.fact(&c))
		}
		p.Flush()
		return p.Outcomes()[0].Conditions
	}
	db := svc("db", "pg=5432", "expose: 5432", "deny-ranges: 10.9.0.0/16")

	all := conditions(withPolicy("deny-ranges=192.0.2.1", "source-ranges=0.0.0.0/0"), db, ns("shop", "deny-ranges: 10.1.0.0/16\n2001:db8::/32", "source-ranges: 10.0.0.0/8, x"))
	const stored = "source-ranges: 10.0.0.0/8 (portico/source-ranges of the Namespace shop); " +
		"deny-ranges: 10.1.0.0/16, 2001:db8::/32 (portico/deny-ranges of the Namespace shop); deny-ranges: 192.0.2.1/32 (-default deny-ranges)"
	if got, _ := all.Get(model.InheritedRanges); got.Message != stored || got.Reason != model.RangesListed {
		t.Errorf("the condition is %+v", got)
	}
	if diff := cmp.Diff([]model.Setting{
		{Name: "source-ranges", Value: "10.0.0.0/8", From: "portico/source-ranges of the Namespace shop"},
		{Name: "deny-ranges", Value: "10.1.0.0/16, 2001:db8::/32", From: "portico/deny-ranges of the Namespace shop"},
		{Name: "deny-ranges", Value: "192.0.2.1/32", From: "-default deny-ranges"},
	}, InheritedRangesIn(all)); diff != "" {
		t.Error(diff)
	}

	own := svc("db", "pg=5432", "expose: 5432", "source-ranges: 10.0.0.0/8")
	if got, has := conditions(withoutNamespaces("source-ranges=0.0.0.0/0"), own).Get(model.InheritedRanges); has {
		t.Errorf("a Service with its own source ranges has %+v", got)
	}

	var long []string
	for i := range 500 {
		long = append(long, fmt.Sprintf("2001:db8:aaaa:bbbb:cccc:dddd:eeee:%x", 0x1000+i))
	}
	list := strings.Join(long, ",")
	tooMany := conditions(withPolicy("deny-ranges="+list), db, ns("shop", "deny-ranges: "+list))
	if got, _ := tooMany.Get(model.InheritedRanges); got.Reason != model.TooManyRanges || InheritedRangesIn(tooMany) != nil {
		t.Errorf("with a thousand ranges the reason is %s", got.Reason)
	}
}
