package reconcile

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/portico-proxy/portico/internal/plan"
)

// kubeconfig returns a usable one, with more fields for its cluster and its user,
// and with a second user that no context names.
func kubeconfig(cluster, user, unused string) string {
	return `{apiVersion: v1, kind: Config, current-context: c,
contexts: [{name: c, context: {cluster: c, user: u}}],
clusters: [{name: c, cluster: {server: "https://127.0.0.1:1", ` + cluster + `}}],
users: [{name: u, user: {token: hush, ` + user + `}}, {name: unused, user: {` + unused + `}}]}`
}

func TestUsableSecret(t *testing.T) {
	client, reach, err := secret{reach: " NodePort ", kubeconfig: kubeconfig("", "", "")}.connect()
	if client == nil || reach != plan.ReachNodePort || err != nil {
		t.Errorf("got %v, %q, %v", client, reach, err)
	}
}

func TestInvalidSecrets(t *testing.T) {
	const exec = "exec: {apiVersion: client.authentication.k8s.io/v1, interactiveMode: Never, command: hush}"
	good := kubeconfig("", "", "")
	for _, tt := range []struct{ reach, kubeconfig, want string }{
		{"pod", kubeconfig("", exec, ""), "uses exec,"},
		{"pod", kubeconfig("", "", exec), "uses exec,"},
		{"pod", kubeconfig("", "auth-provider: {name: hush}", ""), "uses auth-provider,"},
		{"pod", kubeconfig("", "tokenFile: hush", ""), "uses tokenFile,"},
		{"pod", kubeconfig("", "client-certificate: hush", ""), "uses client-certificate,"},
		{"pod", kubeconfig("", "client-key: hush", ""), "uses client-key,"},
		{"pod", kubeconfig("certificate-authority: hush", "", ""), "uses certificate-authority,"},
		{"pod", kubeconfig("certificate-authority-data: aHVzaA==", "", ""), "not usable"},
		{"pod", strings.Replace(good, "current-context: c", "current-context: hush", 1), "not usable"},
		{"pod", strings.Replace(good, "current-context: c,", "", 1), "not usable"},
		{"pod", strings.Replace(good, "https://127.0.0.1:1", "", 1), "not usable"},
		{"pod", "hush: [", "does not hold a kubeconfig"},
		{"pod", "", "does not hold a kubeconfig"},
		{"", good, "must be pod, nodeport or loadbalancer"},
		{"vpn", good, `portico/reach is "vpn"`},
	} {
		client, _, err := secret{reach: tt.reach, kubeconfig: tt.kubeconfig}.connect()
		if client != nil || err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%s\ngot the error %v, want %q", tt.kubeconfig, err, tt.want)
		} else if strings.Contains(err.Error(), "hush") {
			t.Errorf("the error, which tenants read, repeats the kubeconfig: %v", err)
		}
	}
}

func TestOneSecretForEachCluster(t *testing.T) {
	secrets := map[string]secret{}
	for name, label := range map[string]string{"a": "East", "b": "east", "c": "local", "d": "", "e": "west"} {
		secrets[name] = secret{name: name, label: label}
	}
	core, logs := observer.New(zap.WarnLevel)
	got := byCluster(secrets, zap.New(core))
	if want := (map[string]secret{"east": secrets["a"], "west": secrets["e"]}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	var ignored []string
	for _, entry := range logs.All() {
		ignored = append(ignored, entry.ContextMap()["secret"].(string))
	}
	if want := []string{"b", "c", "d"}; !slices.Equal(ignored, want) {
		t.Errorf("the log names %v, want %v", ignored, want)
	}
}
