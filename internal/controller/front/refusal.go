package front

import (
	"encoding/json"
	"maps"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
)

// shortageOf reports whether a write failed because nodePorts or a quota ran out. The
// API server says that only in the text of its error.
func shortageOf(err error) (model.Shortage, bool) {
	switch {
	case apierrors.IsInternalError(err) && strings.Contains(err.Error(), "nodePort: range is full"):
		return model.NodePortShortage, true
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota"):
		return model.QuotaShortage, true
	}
	return "", false
}

// withRefusal returns a copy of a front's annotations that records a refusal, or none.
func withRefusal(annotations map[string]string, refusal model.FrontRefusal) map[string]string {
	changed := map[string]string{}
	maps.Copy(changed, annotations)
	delete(changed, annotation.FrontRefused)
	if refusal.Ports > 0 {
		text, _ := json.Marshal(refusal) // A number and a string always encode.
		changed[annotation.FrontRefused] = string(text)
	}
	return changed
}
