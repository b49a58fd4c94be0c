package annotation

import (
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Each value is valid up to a point, so its parser has stored something before it fails.
func TestAnInvalidValueChangesNoField(t *testing.T) {
	for key, value := range map[Key]string{
		Expose:       "true, 80, nonsense",
		ExposePods:   "1-1000, 2001-3000",
		IdleTimeout:  "30",
		HealthCheck:  "http:80/;fall=0",
		PoolWeights:  "a=1, b=x",
		Clusters:     "east > east",
		ActivePrefer: "not a name",
		Companion:    "db",
	} {
		o := &corev1.Service{}
		o.Namespace, o.Name, o.Annotations = "shop", "db", map[string]string{key.String(): value}
		got := Parse(o, "portico", DefaultExposeKeys)
		if want := (Config{Settings: got.Settings, service: got.service}); !got.Invalid(key) || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %q gives %+v, want only an error", key, value, got)
		}
	}
}
