package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/portico-proxy/portico/e2e/rig"
)

// applier is a tenant who may edit the Services of the test's namespaces, and nothing else.
type applier struct {
	*installation
	kubeconfig, cache string
}

// installWithWebhook leaves no webhook behind for the next variant.
func (i *installation) installWithWebhook(standard string, values ...string) *applier {
	i.t.Helper()
	i.install(standard, append(values, "admission.enabled=true")...)
	i.t.Cleanup(func() { i.Delete(i.webhook()) })
	account := i.Account(rig.May("get,list,create,patch,delete", "services"))
	account.Namespace = i.Namespace
	return &applier{i, account.Kubeconfig(i.t), rig.Dir(i.t)}
}

func (i *installation) webhook() *admissionregistrationv1.ValidatingWebhookConfiguration {
	i.t.Helper()
	w := &admissionregistrationv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: i.name + "-admission." + i.Home}}
	i.Refresh(w)
	return w
}

// setWebhookTimeout returns the former one.
func (i *installation) setWebhookTimeout(seconds int32) (former int32) {
	i.t.Helper()
	w := i.webhook()
	i.Update(w, func() { former, w.Webhooks[0].TimeoutSeconds = *w.Webhooks[0].TimeoutSeconds, &seconds })
	return former
}

// awaitWebhook reports the one pod as ready, so that the chart's Service leads to it, and
// waits until the API server gets an answer.
func (a *applier) awaitWebhook(running *rig.RunningPod) {
	a.t.Helper()
	var pods corev1.PodList
	a.AtHome().List(&pods)
	pod := &pods.Items[0]
	a.UpdateStatus(pod, func() {
		pod.Status.Phase, pod.Status.PodIPs = corev1.PodRunning, []corev1.PodIP{{IP: running.Addr.String()}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	})
	rig.Eventually(a.t, func() error {
		var probe corev1.Service
		rig.Must(a.t, yaml.Unmarshal([]byte(a.manifest("probe", "expose: nonsense")), &probe))
		probe.Namespace = a.Namespace
		if err := a.Client.Create(a.t.Context(), &probe, client.DryRunAll); err == nil || !strings.Contains(err.Error(), "denied the request") {
			return fmt.Errorf("the webhook does not deny a mistake yet: %v", err) //nolint:errorlint // It may be nil.
		}
		return nil
	})
}

// manifest takes settings such as "expose: 22". One that starts with "spec." is a field.
func (a *applier) manifest(name string, settings ...string) string {
	annotations, spec := "", "  ports: [{port: 80}]\n"
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, ": ")
		if field, inSpec := strings.CutPrefix(setting, "spec."); inSpec {
			spec += "  " + field + "\n"
		} else if key == "expose" {
			annotations += fmt.Sprintf("    %s/expose: %q\n", a.name, value)
		} else {
			annotations += fmt.Sprintf("    %s: %q\n", key, value)
		}
	}
	return "apiVersion: v1\nkind: Service\nmetadata:\n  name: " + name + "\n  annotations:\n" + annotations + "spec:\n" + spec
}

// kubectl fails the test unless stderr has want, or is empty if want is. Only a denial may fail the command.
func (a *applier) kubectl(want, stdin string, args ...string) {
	a.t.Helper()
	result := rig.Run(a.t, rig.Command{
		Path: rig.Tool(a.t, "kubectl"), Args: args, Stdin: stdin, Env: []string{"KUBECONFIG=" + a.kubeconfig, "KUBECACHEDIR=" + a.cache},
	})
	if !strings.Contains(result.Stderr, want) || want == "" && result.Stderr != "" || (result.Code != 0) != strings.HasPrefix(want, denied) {
		a.t.Errorf("kubectl %v: exit code %d and %q, want %q\n%s", args, result.Code, result.Stderr, want, stdin)
	}
}

const denied = "denied the request: "

func (a *applier) applies(want, manifest string, flags ...string) {
	a.t.Helper()
	a.kubectl(want, manifest, append([]string{"apply", "--validate=false", "-f", "-"}, flags...)...)
}

func testAdmission(i *installation) {
	other := i.Sibling("other")
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: i.Namespace}}
	i.Update(namespace, func() { metav1.SetMetaDataAnnotation(&namespace.ObjectMeta, "portico/allowed-ports", "2000-2999") })
	i.t.Cleanup(func() { i.Kubectl("delete", "services", "--all"); other.Kubectl("delete", "services", "--all") })
	a := i.installWithWebhook("restricted", "namespacePolicy=true")
	const dryRun = "--dry-run=server"
	typo := func(name, port string) string {
		return a.manifest(name, "expose: "+port, "portico/source-range: 192.0.2.0/24")
	}

	// The webhook is registered, and has no pod yet.
	a.applies("", typo("old", "2001"))
	holder := other.Service("holder", rig.ClusterIP, rig.Annotate(i.name+"/expose", "2222"))
	ssh := i.Service("ssh", rig.ClusterIP, rig.Annotate(i.name+"/expose", "2022"), rig.Annotate(corev1.LastAppliedConfigAnnotation, "{}"))
	sshPod := i.Pod("ssh", "ssh")
	chartTimeout := i.setWebhookTimeout(30) // On a busy machine, an answer that comes late would admit a mistake.
	pod := i.runDeployment("")
	a.awaitWebhook(pod)
	holder.WaitCondition(i.name+"/Claims", "Held")
	ssh.WaitCondition(i.name+"/Exposed", "Serving")

	for _, flags := range [][]string{nil, {dryRun}} {
		a.applies(denied+`UnknownAnnotation: "portico/source-range" is ignored; did you mean portico/source-ranges?`, typo("new", "2002"), flags...)
		a.applies(denied+"PortInUse: 2222/tcp is held by "+holder.String(), a.manifest("ssh", "expose: 2022,2222"), flags...)
		a.applies(denied+"NotAllowed: 5432/tcp is not allowed by portico/allowed-ports", a.manifest("new", "expose: 5432"), flags...)
	}
	a.applies(denied+"ModeDisabled: SNI is off", a.manifest("new", "expose: SNI", "portico/hostnames: a.example.com"), "--server-side")
	a.applies("", strings.Replace(typo("front", "9"), "metadata:\n", "metadata:\n  labels: {app.kubernetes.io/name: portico}\n", 1), dryRun)
	a.applies("", a.manifest("unrelated", "example.com/owner: me"))
	a.applies("", a.manifest("node-port", "expose: true", "spec.type: NodePort"), dryRun)
	a.applies("Warning: "+i.name+": UnknownAnnotation", typo("old", "2001,2003"))

	// Nothing that was denied is served, and Portico's own writes get through.
	rig.Reaches(i.t, rig.At(pod.Addr, 2022), sshPod)
	i.waitFront("9/TCP", "2001/TCP", "2003/TCP", "2022/TCP", "2222/TCP")

	closing := a.manifest("ssh", "expose: 2022", "portico/idle-timeout: 1h")
	const warning = "ConnectionsClosing: this edit closes the open connections on 2022/tcp, because portico/idle-timeout changed"
	a.applies(warning, closing, dryRun)
	a.applies("", a.manifest("ssh", "expose: 2022", "portico/max-connections: 5"), dryRun)

	// check says the same, with the tenant's rights, and knows that a Service may keep its own port.
	check := func(code int, want, manifest string) {
		i.t.Helper()
		result := rig.Run(i.t, rig.Command{Path: rig.Binary(i.t), Stdin: manifest, Args: []string{
			"check", "-f=-", "-name=" + i.name, "-kubeconfig=" + a.kubeconfig, "-namespace=" + strings.Join(i.Watched(), ","),
		}})
		if result.Code != code || !strings.Contains(result.Stdout, want) {
			i.t.Errorf("check: exit code %d and %q, want %d and %q\n%s", result.Code, result.Stdout, code, want, result.Stderr)
		}
	}
	check(0, "stdin:7: warning: Service "+ssh.String()+": "+warning, closing)
	check(1, "stdin:6: error: Service "+i.Namespace+"/new: PortInUse: 2222/tcp is held by "+holder.String(), a.manifest("new", "expose: 2222"))
	check(0, "0 errors", a.manifest("new", "expose: 2022")+"---\n"+a.manifest("ssh"))
	a.applies(warning, closing)
	a.kubectl("", "", "delete", "service", "old", "--wait=false")

	portico := pod.Containers["portico"]
	portico.Kill()
	a.applies("", typo("while-down", "2005"), dryRun)
	a.applies("", typo("while-down", "2005"))

	// Without its roles, Portico never gets past its start.
	i.Kubectl("delete", "clusterrolebindings", "-l", "app.kubernetes.io/instance="+i.name)
	own, err := client.New(i.AccountOf(i.Home, i.name).Config(), client.Options{})
	rig.Must(i.t, err)
	rig.Becomes(i.t, "whether Portico may list Services", false, func() bool { return own.List(i.t.Context(), &corev1.ServiceList{}) == nil })
	portico.Start()
	rig.Eventually(i.t, func() error { return rig.Knock(netip.AddrPortFrom(pod.Addr, 8004)) })
	a.applies("Warning: "+i.name+": this Service was not checked", typo("while-starting", "2006"))
	a.applies("", strings.Replace(typo("front", "9"), "metadata:\n", "metadata:\n  labels: {app.kubernetes.io/name: portico}\n", 1), dryRun)
	a.applies("", a.manifest("unrelated", "example.com/owner: you"))

	i.setWebhookTimeout(chartTimeout)
	portico.Freeze()
	a.applies("", typo("while-frozen", "2004"))
	portico.Kill()

	before := i.webhook().Webhooks[0].ClientConfig.CABundle
	i.helm("upgrade", "--reuse-values", "--set=replicas=3")
	if !slices.Equal(before, i.webhook().Webhooks[0].ClientConfig.CABundle) {
		i.t.Error("an upgrade replaced the webhook's certificate")
	}
}

func testCentralAdmission(i *installation) {
	i.installWithWebhook("restricted", "topology=central", "namespaces={"+i.Namespace+"}").awaitWebhook(i.runDeployment("-xds"))
}

// The old pod has the port for as long as it drains.
func testHostNetworkAdmission(i *installation) {
	a := i.installWithWebhook("privileged", "topology=hostNetwork", "hostNetwork.lowPorts=false")
	free := rig.Occupy(i.t, netip.AddrPortFrom(netip.MustParseAddr(i.node.Status.Addresses[0].Address), 8004))
	pod := i.runDaemonSet()
	pod.Containers["portico"].WaitLog("cannot serve the admission webhook")
	free()
	a.awaitWebhook(pod)
}

func TestChartTakesTheWebhooksCertificateFromCertManager(t *testing.T) {
	t.Parallel()
	const values = "admission.enabled=true,admission.certManager=true"
	for issuerValues, want := range map[string]struct{ kinds, issuer string }{
		"": {"[Certificate Issuer Service ValidatingWebhookConfiguration]", "Issuer edge-admission"},
		",admission.issuerRef.kind=ClusterIssuer,admission.issuerRef.name=internal": {"[Certificate Service ValidatingWebhookConfiguration]", "ClusterIssuer internal"},
	} {
		type object struct {
			admissionregistrationv1.ValidatingWebhookConfiguration
			Spec struct {
				SecretName string
				DNSNames   []string
				IssuerRef  struct{ Kind, Name string }
			}
		}
		objects := map[string]object{}
		for document := range strings.SplitSeq(renderChart(t, "edge", "--namespace=home", "--show-only=templates/admission.yaml", "--set="+values+issuerValues).Stdout, "\n---\n") {
			var o object
			rig.Must(t, yaml.Unmarshal([]byte(document), &o))
			objects[o.Kind] = o
		}
		if kinds := fmt.Sprint(slices.Sorted(maps.Keys(objects))); kinds != want.kinds {
			t.Fatalf("got %s, want %s", kinds, want.kinds)
		}
		certificate, webhook := objects["Certificate"], objects["ValidatingWebhookConfiguration"]
		got := fmt.Sprintln(certificate.Spec.IssuerRef.Kind, certificate.Spec.IssuerRef.Name, certificate.Spec.DNSNames, certificate.Spec.SecretName,
			webhook.Annotations["cert-manager.io/inject-ca-from"] == "home/"+certificate.Name, len(webhook.Webhooks[0].ClientConfig.CABundle))
		if want := want.issuer + " [edge-admission.home.svc] edge-admission-issued true 0\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	volumes := renderedPod(t, "deployment.yaml", values).Volumes
	if secret := volumes[len(volumes)-1].Secret; secret.SecretName != "portico-admission-issued" || !*secret.Optional {
		t.Errorf("the pod mounts %v", secret)
	}
}
