package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	lua "github.com/yuin/gopher-lua"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

func readExample[T any](t *testing.T, name string) (value T) {
	t.Helper()
	text, err := os.ReadFile(deployPath("examples/" + name))
	rig.Must(t, err)
	rig.Must(t, yaml.Unmarshal(text, &value))
	return value
}

// argoHealth runs the health check in Argo CD's interpreter, with no more libraries than Argo CD opens.
func argoHealth(t *testing.T, service *corev1.Service) string {
	t.Helper()
	state := lua.NewState(lua.Options{SkipOpenLibs: true})
	defer state.Close()
	lua.OpenBase(state)
	lua.OpenTable(state)
	object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(service)
	rig.Must(t, err)
	state.SetGlobal("obj", luaValue(state, object))
	rig.Must(t, state.DoString(readExample[corev1.ConfigMap](t, "argocd/health.yaml").Data["resource.customizations.health.Service"]))
	result := state.CheckTable(-1)
	return result.RawGetString("status").String() + ": " + lua.LVAsString(result.RawGetString("message"))
}

func luaValue(state *lua.LState, decoded any) lua.LValue {
	table := state.NewTable()
	switch value := decoded.(type) {
	case string:
		return lua.LString(value)
	case bool:
		return lua.LBool(value)
	case int64:
		return lua.LNumber(value)
	case []any:
		for _, item := range value {
			table.Append(luaValue(state, item))
		}
	case map[string]any:
		for key, item := range value {
			table.RawSetString(key, luaValue(state, item))
		}
	default:
		return lua.LNil
	}
	return table
}

func (s *pluginScene) testArgoHealth(t *testing.T) {
	env := s.For(t)
	env.Service("outsider", rig.Selects("db"), rig.Annotate("portico/join", "db")).WaitCondition("portico/PoolMember", "NotAllowed")
	env.Service("cloud", rig.LoadBalancer("example.com/other"))
	addressed := env.Service("addressed", rig.LoadBalancer("example.com/other"))
	env.UpdateStatus(addressed.Service, func() { addressed.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}} })
	for name, want := range map[string]string{
		"db": "Healthy: Serving: Serving ", "plain": "Healthy: ", "addressed": "Healthy: ", "unread": "Healthy: ",
		"empty": "Progressing: NoReadyEndpoints: ", "cloud": "Progressing: The load balancer",
		"broken": "Degraded: InvalidAnnotation: ", "down": "Degraded: ConnectFailed: ", "outsider": "Degraded: NotAllowed: ",
	} {
		service := &corev1.Service{ObjectMeta: env.Meta(name)}
		env.Refresh(service)
		if got := argoHealth(t, service); !strings.HasPrefix(got, want) {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
	// No Portico watches this namespace.
	if got := argoHealth(t, env.AtHome().Service("new", rig.Expose("true")).Service); !strings.HasPrefix(got, "Progressing: Pending") {
		t.Errorf("a Service without conditions is %q", got)
	}
}

func TestArgoApplicationFitsTheChart(t *testing.T) {
	t.Parallel()
	application := readExample[struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			Source struct {
				Helm struct{ ValuesObject runtime.RawExtension }
			}
			IgnoreDifferences []struct {
				Kind, Name   string
				JSONPointers []string
			}
		}
	}](t, "argocd/application.yaml")
	values := "--values=" + rig.File(t, "values.json", string(application.Spec.Source.Helm.ValuesObject.Raw))
	front := renderChart(t, application.Metadata.Name, values, "--show-only=templates/front.yaml")
	var service corev1.Service
	rig.Must(t, yaml.Unmarshal([]byte(front.Stdout), &service))
	if ignored := application.Spec.IgnoreDifferences[0]; ignored.Kind != service.Kind || ignored.Name != service.Name || !slices.Contains(ignored.JSONPointers, "/spec/ports") {
		t.Errorf("%+v does not ignore the ports of\n%s%s", ignored, front.Stdout, front.Stderr)
	}
	if pods := renderChart(t, application.Metadata.Name, values, "--show-only=templates/deployment.yaml"); !strings.Contains(pods.Stdout, "- -name=portico\n") {
		t.Errorf("the health check's prefix is not the installation's:\n%s", pods.Stdout)
	}
}

func TestChartNotesHaveTheKeyInForce(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		"replicas=2": "flux-portico/expose=",
		"annotationPrefix=edge,topology=hostNetwork":                        "loadBalancerClass edge/envoy, or open a port to a Service:\n\n  kubectl annotate service NAME edge/expose=",
		"portico.extraArgs={-name,other}":                                   "other/expose=",
		`portico.extraArgs={--expose-annotation-key=example.com/open\,a/b}`: "example.com/open=",
	} {
		output := rig.Output(t, rig.Tool(t, "helm"), "install", "flux-portico", deployPath("chart"), "--dry-run=client", "--set="+values)
		if _, notes, _ := strings.Cut(output, "\nNOTES:\n"); !strings.Contains(notes, want) {
			t.Errorf("%s: the notes lack %q:\n%s", values, want, notes)
		}
	}
}

// Flux gives a chart from a registry a version with a plus, which no label may have.
func TestChartLabelsObjectsButNoPodOrSelector(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	rig.Output(t, rig.Tool(t, "helm"), "package", deployPath("chart"), "--version=9.0.0+abc", "--app-version=v9.0.0", "--destination="+dir)
	for _, values := range []string{"topology=central", "topology=hostNetwork,hostNetwork.metricsOnNodeAddress=true"} {
		output := rig.Output(t, rig.Tool(t, "helm"), "template", "portico", dir+"/portico-9.0.0+abc.tgz", "--set=monitoring.podMonitor=true,"+values)
		for document := range strings.SplitSeq(output, "\n---\n") {
			var object unstructured.Unstructured
			rig.Must(t, yaml.Unmarshal([]byte(document), &object))
			spec, err := yaml.Marshal(object.Object["spec"])
			rig.Must(t, err)
			for key, want := range map[string]string{"helm.sh/chart": "portico-9.0.0_abc", "app.kubernetes.io/version": "v9.0.0", "app.kubernetes.io/managed-by": "Helm"} {
				if got := object.GetLabels()[key]; got != want || strings.Contains(string(spec), key) {
					t.Errorf("%s %s: the label %s is %q, want %q and none in the spec:\n%s", object.GetKind(), object.GetName(), key, got, want, spec)
				}
			}
		}
	}
}
