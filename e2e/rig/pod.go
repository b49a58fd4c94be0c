package rig

import (
	"context"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const appLabel = "app"

// Pod is a Pod in the cluster, played by a Mock. The real controllers make its
// slices and Endpoints.
type Pod struct {
	*Mock
	Object *corev1.Pod
	env    *Env
}

// PodOption edits a Pod, status included, before it is created.
type PodOption = func(*corev1.Pod)

// Pod creates a ready, dual-stack pod of an app. Its ports are named "plain" and
// "tls".
func (e *Env) Pod(name, app string, options ...PodOption) *Pod {
	e.t.Helper()
	mock := NewMock(e.t)
	pod := &corev1.Pod{
		ObjectMeta: e.Meta(name),
		Spec: corev1.PodSpec{NodeName: defaultNode, Containers: []corev1.Container{{
			Name: "mock", Image: "mock",
			Ports: []corev1.ContainerPort{{Name: "plain", ContainerPort: MockPort}, {Name: "tls", ContainerPort: MockTLSPort}},
		}}},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, Conditions: readiness(true),
			PodIP: mock.Addr.String(), PodIPs: []corev1.PodIP{{IP: mock.Addr.String()}, {IP: mock.Addr6.String()}},
		},
	}
	pod.Labels = map[string]string{appLabel: app}
	for _, option := range options {
		option(pod)
	}
	status := *pod.Status.DeepCopy()
	e.Create(pod)
	pod.Status = status
	Must(e.t, e.Client.Status().Update(context.Background(), pod))
	return &Pod{mock, pod, e}
}

// OnNode puts the pod on a Node, which must exist.
func OnNode(name string) PodOption { return func(p *corev1.Pod) { p.Spec.NodeName = name } }

// Unready is the option for a pod that is not ready yet.
func Unready(p *corev1.Pod) { p.Status.Conditions = readiness(false) }

// SetReady does what a kubelet would after a probe. The mock goes on answering.
func (p *Pod) SetReady(ready bool) {
	p.env.t.Helper()
	p.env.UpdateStatus(p.Object, func() { p.Object.Status.Conditions = readiness(ready) })
}

// SetLabel sets a label.
func (p *Pod) SetLabel(key, value string) {
	p.env.t.Helper()
	p.env.Update(p.Object, func() { p.Object.Labels[key] = value })
}

// Terminate starts a graceful deletion, which lasts until Delete.
func (p *Pod) Terminate() {
	p.env.t.Helper()
	Must(p.env.t, p.env.Client.Delete(context.Background(), p.Object, client.GracePeriodSeconds(3600)))
}

// Delete deletes the Pod. The mock goes on answering.
func (p *Pod) Delete() { p.env.t.Helper(); p.env.Delete(p.Object) }

func readiness(ready bool) []corev1.PodCondition {
	status := corev1.ConditionFalse
	if ready {
		status = corev1.ConditionTrue
	}
	return []corev1.PodCondition{{Type: corev1.PodReady, Status: status}}
}

// Node creates a Ready node with an InternalIP. Nodes have no namespace, so its
// name is the namespace's plus the suffix.
func (e *Env) Node(suffix string, internal netip.Addr, options ...func(*corev1.Node)) *corev1.Node {
	e.t.Helper()
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: e.Namespace + "-" + suffix},
		Status: corev1.NodeStatus{
			Addresses:  []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: internal.String()}},
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		},
	}
	node.Labels = map[string]string{corev1.LabelHostname: node.Name}
	for _, option := range options {
		option(node)
	}
	e.Create(node)
	return node
}
