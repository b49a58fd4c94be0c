package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/portico-proxy/portico/internal/model"
)

// findings gathers what one condition has to say of several pools or clusters.
type findings []model.Problem

func (f *findings) add(reason model.Reason, format string, args ...any) {
	if finding := refusal(reason, format, args...); !slices.Contains(*f, finding) {
		*f = append(*f, finding)
	}
}

// conclude adds the condition, unless there is nothing to say. The reasons go
// from the good one to the worst, and the worst that was found stands.
func (f findings) conclude(o *model.Outcome, t model.ConditionType, reasons ...model.Reason) {
	if len(f) == 0 {
		return
	}
	slices.SortStableFunc(f, func(a, b model.Problem) int {
		return cmp.Compare(slices.Index(reasons, b.Reason), slices.Index(reasons, a.Reason))
	})
	var sentences []string
	for _, finding := range f[:min(len(f), maxListed)] {
		sentences = append(sentences, finding.Message)
	}
	if more := len(f) - len(sentences); more > 0 {
		sentences = append(sentences, fmt.Sprintf("and %d more", more))
	}
	o.Conditions = append(o.Conditions, model.Condition{
		Type: t, True: f[0].Reason == reasons[0], Reason: f[0].Reason, Message: strings.Join(sentences, "; "),
	})
}
