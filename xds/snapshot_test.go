package xds

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/types/known/structpb"
)

func apply(t testing.TB, s *Server, resources ...Resource) Diff {
	t.Helper()
	d, err := s.Update(slices.Values(resources), time.Time{})
	check(t, err)
	return d
}

func TestVersionMoves(t *testing.T) {
	s := NewServer(Options{})
	for _, step := range []struct {
		name      string
		resources []Resource
		version   string
		sequence  uint64
	}{
		{"an empty start", nil, "1.0.0", 1},
		{"nothing", nil, "1.0.0", 1},
		{"a new port", []Resource{static("a", "", "h1"), listener("a", "")}, "1.1.0", 2},
		{"the same again", []Resource{static("a", "", "h1"), listener("a", "")}, "1.1.0", 2},
		{"a static cluster's hosts", []Resource{static("a", "", "h2")}, "1.1.1", 3},
		{"its hosts and a setting", []Resource{static("a", "x", "h3")}, "1.2.0", 4},
		{"an EDS cluster", []Resource{dynamic("b", ""), hosts("b", "h1")}, "1.3.0", 5},
		{"its hosts", []Resource{hosts("b", "h2")}, "1.3.1", 6},
		{"a route", []Resource{route("r", "")}, "1.4.0", 7},
		{"a listener's setting", []Resource{listener("a", "x")}, "1.5.0", 8},
		{"removed and put back", []Resource{gone(listeners, "a"), listener("a", "x")}, "1.5.0", 8},
		{"removing what is not there", []Resource{gone(listeners, "z")}, "1.5.0", 8},
		{"a cluster gone", []Resource{gone(clusters, "b"), gone(endpoints, "b")}, "1.6.0", 9},
		{"a listener gone", []Resource{gone(listeners, "a"), static("a", "x", "h4")}, "2.0.0", 10},
	} {
		d := apply(t, s, step.resources...)
		if !regexp.MustCompile(`^`+regexp.QuoteMeta(step.version)+`\+[0-9a-f]{8}$`).MatchString(d.Version) || d.Sequence != step.sequence {
			t.Errorf("%s: version %s, number %d; want %s, %d", step.name, d.Version, d.Sequence, step.version, step.sequence)
		}
	}
}

func TestDiff(t *testing.T) {
	s := NewServer(Options{})
	apply(t, s, listener("same", ""), listener("changed", ""), listener("removed", ""))
	got := apply(t, s, listener("z", ""), listener("same", ""), listener("changed", "x"), gone(listeners, "removed"), listener("a", ""), dynamic("z", ""))
	version, sequence := s.Version()
	want := Diff{
		Sequence: sequence, Version: version,
		Added:   []Key{{typeURLs[clusters], "z"}, {typeURLs[listeners], "a"}, {typeURLs[listeners], "z"}},
		Changed: []Key{{typeURLs[listeners], "changed"}},
		Removed: []Key{{typeURLs[listeners], "removed"}},
	}
	if diff := cmp.Diff(want, got); diff != "" || got.Empty() || !apply(t, s, listener("a", "")).Empty() {
		t.Errorf("wrong Diff, or wrong about being empty:\n%s", diff)
	}
}

func TestBuildMetadataFollowsContentAlone(t *testing.T) {
	withMap := func() Resource { // Go would encode it in a new order each time
		metadata := &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{}}
		for i := range 50 {
			metadata.FilterMetadata[fmt.Sprint(i)] = &structpb.Struct{}
		}
		return Resource{typeURLs[clusters], "m", &clusterv3.Cluster{Name: "m", Metadata: metadata}}
	}
	sum := func(d Diff) string { return strings.Split(d.Version, "+")[1] }

	longRunning := NewServer(Options{})
	apply(t, longRunning, listener("a", "old"), listener("b", ""), withMap())
	long := apply(t, longRunning, listener("a", "new"), gone(listeners, "b"))
	short := apply(t, NewServer(Options{}), withMap(), listener("a", "new"))
	other := apply(t, NewServer(Options{}), withMap(), listener("a", "other"))
	if sum(long) != sum(short) || sum(short) == sum(other) {
		t.Errorf("the same content has versions %s and %s, and other content %s", long.Version, short.Version, other.Version)
	}
}

func TestBadResourceHarmsNoOther(t *testing.T) {
	for want, bad := range map[string]Resource{
		`"s" of type secret: this type is not served`: {"secret", "s", listener("s", "").Message},
		"needs a name":                    listener("", ""),
		"envoy.config.cluster.v3.Cluster": {typeURLs[listeners], "kept", dynamic("kept", "").Message},
		"UTF-8":                           listener("kept", "\xff"),
	} {
		s := NewServer(Options{})
		apply(t, s, listener("kept", ""))
		d, err := s.Update(slices.Values([]Resource{bad, listener("good", "")}), time.Time{})
		if err == nil || !strings.Contains(err.Error(), want) || len(d.Added) != 1 || len(d.Changed)+len(d.Removed) != 0 {
			t.Errorf("got %+v, %v; want one addition and an error with %q", d, err, want)
		}
	}
}

func TestTombstonesAreBounded(t *testing.T) {
	s := NewServer(Options{})
	for i := range maxTombstones + 2 {
		apply(t, s, listener(fmt.Sprint(i), ""))
		apply(t, s, gone(listeners, fmt.Sprint(i)))
	}
	if kept := s.snapshot.tombstones; len(kept) != maxTombstones || kept[0].name != "2" {
		t.Errorf("%d tombstones, of which the oldest is %s", len(kept), kept[0].name)
	}
}

func TestBothProtocolsShareAResourcesBytes(t *testing.T) {
	_, e, err := encode(listener("a", "setting"))
	check(t, err)
	clear(e.delta)
	if len(e.sotw) == 0 || slices.Max(e.sotw) != 0 {
		t.Errorf("state of the world has a copy of its own: %q", e.sotw)
	}
}
