package manifest

import (
	"strings"
	"testing"

	"github.com/portico-proxy/portico/internal/model"
)

// However a Secret in a file is broken after its key, no message repeats the key.
func FuzzSecretInAFile(f *testing.F) {
	const key = "c2VjcmV0c2VjcmV0"
	f.Add("", "\n  tls.crt: YQ==\nstringData: {ca.crt: a}\ntype: kubernetes.io/tls")
	f.Add("'", "!'\n---\nkind: Namespace\napiVersion: v1\nmetadata: {name: a, annotations: {portico/max-ports: 1}}")
	f.Add("[", "]")
	f.Add("*", "")
	f.Fuzz(func(t *testing.T, before, after string) {
		if strings.ContainsAny(before, "\n\r\u0085\u2028\u2029") {
			return // The key would be another field's value.
		}
		set, err := loadText(core("Secret", "name: a", "data:\n  tls.key: "+before+key+after))
		said := messages(set)
		if err != nil {
			said = append(said, err.Error())
		} else if _, fault := set.Secret(model.Name{Namespace: "default", Name: "a"}); fault != "" {
			said = append(said, fault)
		}
		if text := strings.Join(said, "\n"); strings.Contains(text, key) && !strings.Contains(before+after, key) {
			t.Errorf("the key is in %q", text)
		}
	})
}
