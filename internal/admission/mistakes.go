package admission

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// divide returns the mistakes that an edit adds, and all the other findings. A Service
// that has a mistake must stay open to any other edit, and to a correction in steps.
func (h *Handler) divide(edit plan.Edit, result plan.Result) (added, others []model.Problem) {
	before, after := result.Before, result.After
	// A message lists ports and values, so an edit can reword a mistake without adding one.
	gone := slices.DeleteFunc(slices.Clone(before.Findings), func(f model.Problem) bool { return f.Warning || slices.Contains(after.Findings, f) })
	for _, f := range after.Findings {
		reworded := slices.IndexFunc(gone, func(old model.Problem) bool {
			return old.Reason == f.Reason && (f.Reason != model.InvalidAnnotation || old.Field == f.Field)
		})
		var isNew bool
		switch {
		case f.Warning:
		case after.Exposing && !before.Exposing:
			isNew = true // It did no harm until now.
		case slices.Contains(before.Findings, f):
		case f.Reason == model.UnknownAnnotation:
			isNew = edit.Old == nil || !sets.KeySet(edit.Old.Annotations).Union(sets.KeySet(edit.Old.Labels)).Has(f.Field)
		case reworded < 0:
			isNew = true
		case f.Reason == model.InvalidAnnotation:
			isNew = h.addsInvalidEntry(edit, f.Field) || before.Open && after.Exposing && !after.Open
		default:
			isNew = !sets.New(before.Denied...).HasAll(after.Denied...)
			gone = slices.Delete(gone, reworded, reworded+1)
		}
		if isNew {
			added = append(added, f)
		} else {
			others = append(others, f)
		}
	}
	return added, others
}

// addsInvalidEntry checks an annotation with only the entries that the edit adds to it.
func (h *Handler) addsInvalidEntry(edit plan.Edit, key string) bool {
	old := sets.New(annotation.SplitList(edit.Old.Annotations[key])...)
	entries := slices.DeleteFunc(annotation.SplitList(edit.New.Annotations[key]), old.Has)
	if len(entries) == 0 {
		return false
	}
	reduced := edit.New.DeepCopy()
	reduced.Annotations[key] = strings.Join(entries, ",")
	return slices.ContainsFunc(h.Config.NewCheck(plan.Edit{New: reduced}).Run()[0].After.Findings, func(f model.Problem) bool {
		return f.Reason == model.InvalidAnnotation && f.Field == key
	})
}
