package e2e

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

const (
	cloudClass = "example.com/cloud"
	// What the test's cloud reports.
	tooManyListeners = "example.com/TooManyListeners"
	mixedProtocols   = "a balancer has only one protocol"
)

// cloud is the controller of a cloud's balancers, with the limits that real ones have:
//
//   - It opens only so many listeners, as an AWS NLB does. Its status lists each port, the others with an error.
//   - It applies no change to a Service with both protocols, and sets a condition that it
//     never removes, as GCP does.
//   - It forwards TCP only while the first port accepts a connection, as a classic ELB does.
//
// It forwards straight to the targetPort on one Envoy, in place of the nodePort and kube-proxy.
type cloud struct {
	t            *testing.T
	client       client.Client
	envoy        netip.Addr
	maxListeners int
	balancers    map[string]*cloudBalancer
}

type cloudBalancer struct {
	address netip.Addr
	// A port whose nodePort changes gets a new listener, which cuts its connections.
	listeners map[corev1.ServicePort]context.CancelFunc
}

// startCloud serves the LoadBalancer Services in Portico's own namespace.
func startCloud(t *testing.T, env *rig.Env, envoy netip.Addr, maxListeners int) {
	t.Helper()
	c := &cloud{t: t, client: env.Client, envoy: envoy, maxListeners: maxListeners, balancers: map[string]*cloudBalancer{}}
	// With no version, the API server ends the watch if its cache is slow to catch up with etcd.
	fromCache := &client.ListOptions{Namespace: env.Home, Raw: &metav1.ListOptions{ResourceVersion: "0"}}
	events, err := env.Client.Watch(t.Context(), &corev1.ServiceList{}, fromCache)
	rig.Must(t, err)
	stopped := make(chan struct{})
	t.Cleanup(func() { events.Stop(); <-stopped })
	go func() {
		defer close(stopped)
		for event := range events.ResultChan() {
			if service, ok := event.Object.(*corev1.Service); ok && event.Type != watch.Deleted {
				c.reconcile(service)
			} else if event.Type == watch.Error && t.Context().Err() == nil {
				t.Errorf("the cloud's watch failed: %v", event.Object)
			}
		}
	}()
}

func (c *cloud) reconcile(service *corev1.Service) {
	patch, ports := client.MergeFrom(service.DeepCopy()), service.Spec.Ports
	if slices.ContainsFunc(ports, func(p corev1.ServicePort) bool { return p.Protocol != ports[0].Protocol }) {
		meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
			Type: corev1.LoadBalancerPortsError, Status: metav1.ConditionTrue, Reason: corev1.LoadBalancerPortsErrorReason, Message: mixedProtocols,
		})
	} else {
		open := min(len(ports), c.maxListeners)
		ingress := corev1.LoadBalancerIngress{IP: c.apply(service.Name, ports[:open]).String(), IPMode: new(corev1.LoadBalancerIPModeProxy)}
		for i, p := range ports {
			status := corev1.PortStatus{Port: p.Port, Protocol: p.Protocol}
			if i >= open {
				status.Error = new(tooManyListeners)
			}
			ingress.Ports = append(ingress.Ports, status)
		}
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{ingress}
	}
	if err := c.client.Status().Patch(c.t.Context(), service, patch); client.IgnoreNotFound(err) != nil && c.t.Context().Err() == nil {
		c.t.Errorf("the cloud cannot write status: %v", err)
	}
}

// apply gives a balancer just these listeners, and returns its address.
func (c *cloud) apply(name string, ports []corev1.ServicePort) netip.Addr {
	if c.balancers[name] == nil {
		c.balancers[name] = &cloudBalancer{address: rig.Addr(), listeners: map[corev1.ServicePort]context.CancelFunc{}}
	}
	b := c.balancers[name]
	for port, stop := range b.listeners {
		if !slices.Contains(ports, port) {
			stop()
			delete(b.listeners, port)
		}
	}
	targetOf := func(p corev1.ServicePort) netip.AddrPort {
		return netip.AddrPortFrom(c.envoy, uint16(p.TargetPort.IntVal))
	}
	for _, port := range ports {
		if b.listeners[port] != nil {
			continue
		}
		ctx, cancel := context.WithCancel(c.t.Context())
		from := netip.AddrPortFrom(b.address, uint16(port.Port))
		var socket io.Closer
		var err error
		if port.Protocol == corev1.ProtocolUDP {
			socket, err = forwardUDP(from, targetOf(port))
		} else {
			socket, err = forwardTCP(ctx, from, targetOf(port), targetOf(ports[0]))
		}
		if err != nil {
			cancel()
			c.t.Errorf("the cloud cannot listen: %v", err)
			continue
		}
		context.AfterFunc(ctx, func() { _ = socket.Close() })
		b.listeners[port] = func() { _ = socket.Close(); cancel() }
	}
	return b.address
}

func forwardTCP(ctx context.Context, from, to, healthCheck netip.AddrPort) (io.Closer, error) {
	l, err := net.Listen("tcp", from.String())
	if err != nil {
		return nil, err
	}
	go rig.Accept(l, func(downstream net.Conn) {
		closeClient := func() { _ = downstream.Close() }
		defer closeClient()
		defer context.AfterFunc(ctx, closeClient)()
		if rig.Knock(healthCheck) != nil {
			return
		}
		upstream, err := net.Dial("tcp", to.String())
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(upstream, downstream); _ = upstream.Close() }()
		_, _ = io.Copy(downstream, upstream)
	})
	return l, nil
}

// forwardUDP passes on each datagram, and one reply to it.
func forwardUDP(from, to netip.AddrPort) (io.Closer, error) {
	l, err := net.ListenPacket("udp", from.String())
	if err != nil {
		return nil, err
	}
	exchange := func(sender net.Addr, buffer []byte, size int) {
		upstream, err := net.Dial("udp", to.String())
		if err != nil {
			return
		}
		defer func() { _ = upstream.Close() }()
		_ = upstream.SetDeadline(time.Now().Add(10 * time.Second))
		_, _ = upstream.Write(buffer[:size])
		if size, err = upstream.Read(buffer); err == nil {
			_, _ = l.WriteTo(buffer[:size], sender)
		}
	}
	go func() {
		for {
			buffer := make([]byte, 1500)
			size, sender, err := l.ReadFrom(buffer)
			if err != nil {
				return
			}
			go exchange(sender, buffer, size)
		}
	}()
	return l, nil
}
