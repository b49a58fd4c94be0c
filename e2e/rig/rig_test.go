package rig_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/portico-proxy/portico/e2e/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func TestMockGreetsInEveryWay(t *testing.T) {
	t.Parallel()
	mock := rig.NewMock(t)
	for _, addr := range []netip.Addr{mock.Addr, mock.Addr6} {
		plain := rig.At(addr, rig.MockPort)
		for _, to := range []rig.Target{plain, plain.UDP(), rig.At(addr, rig.MockTLSPort).SNI("a.example.com")} {
			held := rig.Hold(t, to)
			if held.Check(); held.Pod != to.AddrPort {
				t.Errorf("%s greets with %s", to, held.Pod)
			}
		}
	}
	if mock.Accepted() != 4 || mock.Open() != 4 || mock.Datagrams() != 4 {
		t.Errorf("counted %d connections, %d open, and %d datagrams; want 4 of each", mock.Accepted(), mock.Open(), mock.Datagrams())
	}
}

// The kernel's choice would repeat a port about twenty times in this many.
func TestEachUDPClientHasANewPort(t *testing.T) {
	t.Parallel()
	to, used := rig.At(rig.NewMock(t).Addr, rig.MockPort).UDP(), map[string]bool{}
	for range 1000 {
		c, err := to.Dial()
		rig.Must(t, err)
		client := c.LocalAddr().String()
		if used[client] {
			t.Fatalf("%s is used again after %d clients", client, len(used))
		}
		used[client] = true
		rig.Must(t, c.Close())
	}
}

func TestTrafficNoticesFaults(t *testing.T) {
	t.Parallel()
	mock := rig.NewMock(t)
	proxy := rig.NewProxy(t, netip.AddrPortFrom(mock.Addr, rig.MockPort))
	to := rig.Target{AddrPort: proxy.Address}
	held, traffic := rig.Hold(t, to), rig.Steady(t, to)
	traffic.Await(2)

	mock.Refuse()
	rig.Denied(t, to)
	if served, failures := traffic.Stop(); served == 0 || len(failures) == 0 {
		t.Errorf("%d served and %d failed, want some of each", served, len(failures))
	}
	held.Check()
	proxy.Cut()
	held.WaitClosed()
}

func TestAccountHasExactlyItsRights(t *testing.T) {
	t.Parallel()
	env := rig.New(t)
	api := env.APIProxy()
	c, err := client.New(api.Through(env.Account(rig.Read("services"))).Config(), client.Options{})
	rig.Must(t, err)

	ctx := context.Background()
	rig.Must(t, c.List(ctx, &corev1.ServiceList{}, client.InNamespace(env.Namespace)))
	for what, err := range map[string]error{
		"another namespace": c.List(ctx, &corev1.ServiceList{}, client.InNamespace(env.Home)),
		"another resource":  c.List(ctx, &corev1.PodList{}, client.InNamespace(env.Namespace)),
		"another verb":      c.Delete(ctx, &corev1.Service{ObjectMeta: env.Meta("web")}),
	} {
		if !apierrors.IsForbidden(err) {
			t.Errorf("%s: got %v, want a refusal", what, err)
		}
	}
	if got, want := api.Writes(), "DELETE /api/v1/namespaces/"+env.Namespace+"/services/web"; !slices.Equal(got, []string{want}) {
		t.Errorf("the proxy saw the writes %q, want %q", got, want)
	}
}

func TestAloneHasItsOwnPortsAndTheSharedControllers(t *testing.T) {
	t.Parallel()
	// Both runs get here, and hold the port at once.
	rig.Occupy(t, netip.MustParseAddrPort("127.0.0.1:8001"))
	if !rig.Alone(t) {
		return
	}
	env := rig.New(t)
	pod := env.Pod("a", "web")
	env.Service("web")
	rig.Eventually(t, func() error {
		var list discoveryv1.EndpointSliceList
		if env.List(&list); !strings.Contains(list.String(), pod.Addr.String()) {
			return fmt.Errorf("no slice lists %s: %v", pod, list)
		}
		return nil
	})
}

func TestNotRoot(t *testing.T) {
	t.Parallel()
	result := rig.Run(t, rig.Command{Path: "sh", Args: []string{"-c", "id -u && cat " + rig.File(t, "f", "mine")}, NotRoot: true})
	if result.Stdout != "65534\nmine" {
		t.Errorf("got %+v", result)
	}
}

func TestEnvoyAdmin(t *testing.T) {
	t.Parallel()
	envoy := rig.StartEnvoy(t, fmt.Sprintf("admin: {address: {pipe: {path: %s/admin}}}", rig.Dir(t)))
	envoy.WaitLive()
	envoy.Restart()
	envoy.WaitLive()
	envoy.WaitDrained()
	if got := envoy.Stat("server.concurrency"); got != 1 {
		t.Errorf("Envoy has %d workers, want 1", got)
	}
	if rig.Validate(t, "admin: {no_such_field: 1}") == nil {
		t.Error("Validate accepts an unknown field")
	}
}
