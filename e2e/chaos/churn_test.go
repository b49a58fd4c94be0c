package chaos

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

// churned is a Service that keeps changing, and what the test knows of it.
type churned struct {
	name  string
	mocks [2]*rig.Mock
	shape *shape // nil while the Service does not exist
	ready []*rig.Mock
}

// shape is one way to expose a Service.
type shape struct {
	port        corev1.ServicePort
	annotations map[string]string
	// to is the way in, unless that is the nodePort.
	to *rig.Target
	// claim is what others may want too, and lost the reason of those who do not get it.
	claim, lost string
	// reason is set if the Service is closed for a mistake.
	reason string
}

func (w *world) startChurn() {
	for i := range 12 {
		c := &churned{name: fmt.Sprint("churned-", i), mocks: [2]*rig.Mock{rig.NewMock(w.t), rig.NewMock(w.t)}}
		w.churned = append(w.churned, c)
		w.become(c, w.anyShape(c))
	}
}

func (w *world) onPort(number uint16) *shape {
	return &shape{
		port: rig.TCP("", 80), annotations: map[string]string{"portico/expose": fmt.Sprint(number)},
		to: new(w.portico.At(number)), claim: fmt.Sprint(number), lost: "PortInUse",
	}
}

func (w *world) anyShape(c *churned) *shape {
	at := w.portico.At
	s := &shape{port: rig.TCP("", 80), annotations: map[string]string{"portico/expose": "true"}}
	switch pick(w, "nodePort", "port", "port", "UDP", "SNI", "SNI", "tunnel", "mistake") {
	case "port":
		s = w.onPort(pick[uint16](w, 1001, 1002, 1003, untouchedPort))
	case "UDP":
		s = w.onPort(pick[uint16](w, 1001, 1002))
		s.port, s.to, s.claim = rig.UDP("", 80), new(s.to.UDP()), s.claim+"/udp"
	case "SNI":
		host := pick(w, "a.example.com", "b.example.com", "c.example.com", untouchedHost)
		s.annotations = map[string]string{"portico/expose": "SNI", "portico/hostnames": host}
		s.port, s.to, s.claim, s.lost = rig.TLS("", 443), new(at(sniPort).SNI(host)), host, "HostnameInUse"
	case "tunnel":
		s.annotations["portico/expose"], s.to = "Tunneling", new(at(tunnelPort).Tunnel(w.authority(c.name)))
	case "mistake":
		s.annotations["portico/source-ranges"], s.reason = "everybody", "InvalidAnnotation"
		return s
	}
	key, value, _ := strings.Cut(pick(w, "balance=round-robin", "balance=least-connections", "balance=source-ip", "idle-timeout=1h",
		"max-connections=1000", "source-ranges=10.0.0.0/8, 127.0.0.0/8", "connect-timeout=9s"), "=")
	s.annotations["portico/"+key] = value
	return s
}

// churn makes n random changes.
func (w *world) churn(n int) {
	for range n {
		switch c := pick(w, w.churned...); pick(w, "reshape", "reshape", "pods", "pods", "delete", "recreate") {
		case "reshape":
			w.become(c, w.anyShape(c))
		case "pods":
			if c.shape != nil {
				w.setReady(c, pick(w, c.mocks[:], c.mocks[:1], c.mocks[1:], nil))
			}
		case "delete":
			w.remove(c)
		case "recreate":
			w.remove(c)
			w.become(c, w.anyShape(c))
		}
	}
}

func (w *world) become(c *churned, s *shape) {
	c.shape = s
	service := &corev1.Service{ObjectMeta: w.Meta(c.name)}
	w.write(service, func() {
		service.Annotations, service.Spec.Type, service.Spec.Ports = s.annotations, corev1.ServiceTypeNodePort, []corev1.ServicePort{s.port}
	})
	w.setReady(c, c.mocks[:1])
}

func (w *world) setReady(c *churned, mocks []*rig.Mock) {
	c.ready = mocks
	slice := &discoveryv1.EndpointSlice{ObjectMeta: w.Meta(c.name)}
	w.write(slice, func() {
		slice.Labels, slice.AddressType = map[string]string{discoveryv1.LabelServiceName: c.name}, discoveryv1.AddressTypeIPv4
		slice.Ports = []discoveryv1.EndpointPort{{Protocol: new(c.shape.port.Protocol), Port: new(c.shape.port.TargetPort.IntVal)}}
		slice.Endpoints = nil
		for _, mock := range mocks {
			slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: []string{mock.String()}})
		}
	})
}

// write creates or updates an object, and outlasts an API that is just recovering.
func (w *world) write(object client.Object, edit func()) {
	ctx := context.Background()
	rig.Eventually(w.t, func() error {
		err := w.Client.Get(ctx, client.ObjectKeyFromObject(object), object)
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		if edit(); err != nil {
			return w.Client.Create(ctx, object)
		}
		return w.Client.Update(ctx, object)
	})
}

func (w *world) remove(c *churned) {
	c.shape = nil
	for _, object := range []client.Object{&corev1.Service{ObjectMeta: w.Meta(c.name)}, &discoveryv1.EndpointSlice{ObjectMeta: w.Meta(c.name)}} {
		rig.Eventually(w.t, func() error { return client.IgnoreNotFound(w.Client.Delete(context.Background(), object)) })
	}
}

func (w *world) read(c *churned) *corev1.Service {
	service := &corev1.Service{ObjectMeta: w.Meta(c.name)}
	w.Refresh(service)
	return service
}

func (w *world) reason(c *churned) string {
	if condition := meta.FindStatusCondition(w.read(c).Status.Conditions, exposed); condition != nil {
		return condition.Reason
	}
	return ""
}

// conditionsAreTrue holds each condition against what the test wrote and what a
// client finds.
func (w *world) conditionsAreTrue() error {
	holders := map[string]string{fmt.Sprint(untouchedPort): "an untouched Service", untouchedHost: "an untouched Service"}
	var losers []*churned
	for _, c := range w.churned {
		if c.shape == nil {
			continue
		}
		reason := w.reason(c)
		if claim := c.shape.claim; claim != "" && reason == c.shape.lost {
			losers = append(losers, c)
			continue
		} else if holder := holders[claim]; holder != "" {
			return fmt.Errorf("%s is %s, but %s holds %s", c.name, reason, holder, claim)
		} else if claim != "" {
			holders[claim] = c.name
		}
		if err := w.isTrue(c, reason); err != nil {
			return fmt.Errorf("%s, with %v, is %q: %w", c.name, c.shape.annotations, reason, err)
		}
	}
	for _, c := range losers {
		if holders[c.shape.claim] == "" {
			return fmt.Errorf("%s is %s, but nobody holds %s", c.name, c.shape.lost, c.shape.claim)
		}
	}
	return nil
}

func (w *world) isTrue(c *churned, reason string) error {
	want := "Serving"
	if c.shape.reason != "" {
		want = c.shape.reason
	} else if len(c.ready) == 0 {
		want = "NoReadyEndpoints"
	}
	if reason != want {
		return fmt.Errorf("want %s", want)
	}
	to := c.shape.to
	if to == nil {
		to = new(w.portico.At(uint16(w.read(c).Spec.Ports[0].NodePort)))
	}
	pod, err := to.Greeting()
	switch {
	case want != "Serving" && err != nil:
		return nil
	case err == nil && (want != "Serving" || !slices.ContainsFunc(c.ready, func(m *rig.Mock) bool { return m.Has(pod.Addr()) })):
		return fmt.Errorf("a client reaches %s", pod)
	}
	return err
}
