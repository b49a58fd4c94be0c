package plan

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/annotation"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/suggest"
)

// misspelling is an annotation such as "portico/expsoe: auto". Without it the Service
// would seem to ask for nothing, and lose numbers that its owner cannot ask for again.
type misspelling struct{ key, meant string }

// findMisspelling returns nil if there is none, or if the Service has an expose key.
func (c *Config) findMisspelling(s *service, o *corev1.Service) (found *misspelling) {
	if !c.AssignsPorts() || s.front != nil {
		return nil
	}
	// A wrong prefix may be another installation's, so it counts only where this one has served.
	_, served := s.recorded.Conditions.Get(model.Claims)
	for _, meant := range c.exposeKeys() {
		if metav1.HasAnnotation(o.ObjectMeta, meant) {
			return nil
		}
		for key, value := range o.Annotations {
			wrong := hasWrongName(key, meant) || served && annotation.KeyMeantBy(key, c.Installation()) == meant
			if wrong && (found == nil || key < found.key) && slices.ContainsFunc(annotation.SplitList(value), isAutoEntry) {
				found = &misspelling{key, meant}
			}
		}
	}
	return found
}

func hasWrongName(key, meant string) bool {
	prefix, name, _ := strings.Cut(key, "/")
	meantPrefix, meantName, _ := strings.Cut(meant, "/")
	if !strings.EqualFold(prefix, meantPrefix) {
		return false
	}
	_, isClose := suggest.Closest(name, []string{meantName})
	return isClose
}

func isAutoEntry(entry string) bool {
	word, _, _ := strings.Cut(entry, ":")
	return strings.EqualFold(strings.TrimSpace(word), "auto")
}
