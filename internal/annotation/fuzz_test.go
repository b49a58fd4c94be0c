package annotation

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/portico-proxy/portico/internal/model"
)

func annotatedWith(key, value string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "shop", Name: "x", Annotations: map[string]string{key: value}}
}

func parseOne(key, value string) Config {
	return Parse(&corev1.Service{ObjectMeta: annotatedWith(key, value)}, DefaultInstallation, DefaultExposeKeys)
}

func checkOneLine(t *testing.T, message string) {
	t.Helper()
	if message != model.Text(message, 4096) {
		t.Errorf("the message %q is not one short line", message)
	}
}

// valuesOf drops where the values came from.
func valuesOf(p Policy) Policy {
	p.Defaults.Settings, p.Defaults.service, p.Defaults.warnings = [NumKeys]*Setting{}, model.Name{}, nil
	p.Ports.Setting, p.Hostnames.Setting, p.MaxPorts.Setting = nil, nil, nil
	return p
}

// A value means the same in -default, on a Namespace and on a Service, and -default refuses
// exactly those that get a message elsewhere. An invalid limit admits nothing new.
func FuzzPolicy(f *testing.F) {
	names := PolicyNames()
	for i := range names {
		for _, value := range []string{"10.0.0.0/8, ::1", "ssh=v2", "true", "1h", "20", "source-ip", "tcp;interval=1s", "5432, 7000-7099", "*.example.com", "none", ""} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, index uint8, value string) {
		name := names[int(index)%len(names)]
		var flag Policy
		err := flag.SetDefault(name + "=" + value)
		namespace := ParseNamespace(&corev1.Namespace{ObjectMeta: annotatedWith(Prefix+name, value)})
		settings := namespace.settings()
		setting := settings[slices.IndexFunc(settings, func(s *Setting) bool { return s != nil })]
		mistake := setting.Error + setting.Warning
		checkOneLine(t, mistake)
		if (err != nil) != (mistake != "") {
			t.Fatalf("-default says %v, and a Namespace %q", err, mistake)
		}
		if err != nil {
			checkOneLine(t, err.Error())
		} else if !reflect.DeepEqual(valuesOf(flag), valuesOf(namespace)) {
			t.Errorf("-default gives %+v, and a Namespace %+v", valuesOf(flag), valuesOf(namespace))
		}

		if slices.Contains(limitNames, name) {
			if setting.Error != "" && !reflect.DeepEqual(valuesOf(namespace), Policy{}) {
				t.Errorf("an invalid limit allows %+v", valuesOf(namespace).Limits)
			}
			return
		}
		own, inheriting := parseOne(Prefix+name, value), Config{}
		inheriting.Inherit(&namespace.Defaults)
		if a, b := valuesOf(Policy{Defaults: own}), valuesOf(Policy{Defaults: inheriting}); !reflect.DeepEqual(a, b) {
			t.Errorf("a Service's own value gives %+v, and an inherited one %+v", a, b)
		}
		if own.HasEffect(ClosesService) != inheriting.HasEffect(ClosesService) {
			t.Error("the value closes a Service only as its own, or only as an inherited one")
		}
	})
}

// Whatever stands beside a range in the list, it is denied or the Service is closed. A list
// of source ranges never comes out empty, which would admit everyone.
func FuzzRanges(f *testing.F) {
	f.Add("10.0.0.1/8, ::ffff:10.0.0.0/104", "2001:db8::/32,")
	f.Add("", "everybody")
	f.Add(" ,\n", "fe80::1%lo")
	client := netip.MustParseAddr("203.0.113.7")
	f.Fuzz(func(t *testing.T, before, after string) {
		denying := parseOne(DenyRanges.String(), before+",203.0.113.0/24,"+after)
		if !denying.HasEffect(ClosesService) && !slices.ContainsFunc(denying.DenyRanges, func(p netip.Prefix) bool { return p.Contains(client) }) {
			t.Errorf("%v lets the client in", denying.DenyRanges)
		}
		admitting := parseOne(SourceRanges.String(), before+after)
		if !admitting.HasEffect(ClosesService) && len(admitting.SourceRanges) == 0 {
			t.Error("everyone is admitted")
		}
		for _, ranges := range [][]netip.Prefix{denying.DenyRanges, admitting.SourceRanges} {
			for i, p := range ranges {
				if !p.IsValid() || p != p.Masked() || p.Addr().Is4In6() || i > 0 && ranges[i-1].Compare(p) >= 0 {
					t.Errorf("%v are not valid, masked, sorted and distinct", ranges)
				}
			}
		}
	})
}

// A front gets either settings that can be applied, or an error that names the key.
func FuzzFront(f *testing.F) {
	for i := range frontKeys {
		for _, value := range []string{"50", "TCP, udp", "1, 8002", `{"ports":12,"cause":"quota"}`, ""} {
			f.Add(uint8(i), value)
		}
	}
	f.Fuzz(func(t *testing.T, index uint8, value string) {
		const ownPort = 8002
		key := frontKeys[int(index)%len(frontKeys)]
		front, err := ParseFront(&corev1.Service{ObjectMeta: annotatedWith(key, value)}, []uint16{ownPort})
		if err != nil {
			if checkOneLine(t, err.Error()); key == FrontRefused || !strings.HasPrefix(err.Error(), key) || !reflect.DeepEqual(front, Front{InvalidKey: key}) {
				t.Errorf("%+v, with the error %q", front, err)
			}
			return
		}
		if key == FrontMaxPorts && front.MaxPorts < 1 || !front.Carries(model.TCP) && !front.Carries(model.UDP) ||
			len(front.Pinned) > maxPinnedPorts || slices.Contains(front.Pinned, 0) || slices.Contains(front.Pinned, ownPort) {
			t.Errorf("%+v cannot be applied", front)
		}
	})
}
