// Package kube is Portico's connection to an API server: a controller-runtime
// client, and watches that keep no copy of what they see.
//
// It knows nothing of what the objects mean.
package kube

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Client talks to one API server. It does not limit its own rate: each writer
// does, so that a backlog of one cannot starve a Lease renewal of another.
type Client struct {
	client.WithWatch
	// Namespace is the one that the kubeconfig, or the pod, names.
	Namespace string

	http    *http.Client
	readyz  string
	health  health
	unready spell
}

// Connect finds the cluster as kubectl does, unless kubeconfig names a file. It
// sends no request, so it succeeds while the API is down.
func Connect(kubeconfig string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	return New(clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{}))
}

// New returns a Client for the cluster that source describes.
func New(source clientcmd.ClientConfig) (*Client, error) {
	config, err := source.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster found: give -kubeconfig FILE, set KUBECONFIG, or read manifests with -f")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	namespace, _, err := source.Namespace()
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig's namespace: %w", err)
	}
	if err := noticeSilence(); err != nil {
		return nil, err
	}
	config.QPS = -1
	config.UserAgent = "portico"
	// The only warning to expect is that Endpoints are deprecated, once per watch.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: 3 * time.Second, KeepAlive: 3 * time.Second}).DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return shortWaits{next} })

	c := &Client{Namespace: namespace}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err == nil {
		c.readyz = server.JoinPath("readyz").String()
		c.http, err = rest.HTTPClientFor(config)
	}
	if err == nil {
		c.WithWatch, err = client.NewWithWatch(config, client.Options{HTTPClient: c.http, Mapper: mapper()})
	}
	if err != nil {
		return nil, fmt.Errorf("preparing a client for %s: %w", config.Host, err)
	}
	return c, nil
}

// noticeSilence makes client-go give up a silent connection after 7 s and not
// after 45. These variables are its only setting for that.
func noticeSilence() error {
	for key, seconds := range map[string]string{"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "3", "HTTP2_PING_TIMEOUT_SECONDS": "4"} {
		if os.Getenv(key) == "" {
			if err := os.Setenv(key, seconds); err != nil {
				return fmt.Errorf("setting %s: %w", key, err)
			}
		}
	}
	return nil
}

// maxRetryAfter is in seconds.
const maxRetryAfter = 3

// shortWaits caps the time for which the API may send a client away. While its
// cache recovers it asks for up to 30 s, the more the longer etcd was gone, and
// client-go would sleep through its return.
type shortWaits struct{ next http.RoundTripper }

func (s shortWaits) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err == nil {
		if seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")); seconds > maxRetryAfter {
			response.Header.Set("Retry-After", strconv.Itoa(maxRetryAfter))
		}
	}
	return response, err
}

// mapper lists the kinds that Portico uses, which spares it API discovery.
func mapper() meta.RESTMapper {
	m := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []schema.GroupVersionKind{
		corev1.SchemeGroupVersion.WithKind("Service"),
		corev1.SchemeGroupVersion.WithKind("Endpoints"),
		corev1.SchemeGroupVersion.WithKind("Pod"),
		corev1.SchemeGroupVersion.WithKind("Secret"),
		corev1.SchemeGroupVersion.WithKind("Event"),
		discoveryv1.SchemeGroupVersion.WithKind("EndpointSlice"),
		coordinationv1.SchemeGroupVersion.WithKind("Lease"),
	} {
		m.Add(kind, meta.RESTScopeNamespace)
	}
	m.Add(corev1.SchemeGroupVersion.WithKind("Node"), meta.RESTScopeRoot)
	return m
}

// ErrForbidden marks a refusal that is meant: the account lacks the permission.
var ErrForbidden = errors.New("permission denied")

// Outrun reports whether a write failed because somebody else wrote first.
func Outrun(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// TryList lists one object in a namespace, or in all if that is empty, to learn
// whether that works.
func (c *Client) TryList(ctx context.Context, list client.ObjectList, namespace string) error {
	return c.confirm(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		return c.List(ctx, list, client.InNamespace(namespace), client.Limit(1))
	})
}

// confirm makes a request, and marks a refusal with ErrForbidden if it stands.
// A starting API server refuses everybody until it has read the roles, and that
// must not be taken for a missing permission.
func (c *Client) confirm(ctx context.Context, request func() error) error {
	err := request()
	if !apierrors.IsForbidden(err) || c.Starting(ctx) {
		return err
	}
	if err = request(); apierrors.IsForbidden(err) {
		return fmt.Errorf("%w: %w", ErrForbidden, err)
	}
	return err
}

// longestStart ends the benefit of the doubt. A server may fail a check for good,
// or keep its readiness from us, and a missing permission must still come to light.
const longestStart = time.Minute

// Starting reports whether the API server does not pass its own readiness check.
// Until it has read the roles, it refuses that too.
func (c *Client) Starting(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.readyz, nil)
	if err != nil {
		return false
	}
	response, err := c.http.Do(request)
	if err != nil {
		c.unready.end()
		return true
	}
	_ = response.Body.Close()
	if code := response.StatusCode; code != http.StatusInternalServerError && code != http.StatusForbidden {
		c.unready.end()
		return false
	}
	return c.unready.extend() < longestStart
}

// spell is a run of like answers.
type spell struct {
	mu          sync.Mutex
	first, last time.Time
}

// extend notes one more answer, and returns the spell's length. After a long
// time without any, a new spell begins.
func (s *spell) extend() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	if now.Sub(s.last) > longestStart {
		s.first = now
	}
	s.last = now
	return now.Sub(s.first)
}

func (s *spell) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = time.Time{}
}
