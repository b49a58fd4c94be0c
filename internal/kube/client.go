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
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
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
	// Coordination is for leader election, which takes no other client.
	Coordination coordinationclient.LeasesGetter

	http    *http.Client
	readyz  string
	health  health
	unready failedChecks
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
	if err := shortenHTTP2Timeouts(); err != nil {
		return nil, err
	}
	config.QPS = -1
	config.UserAgent = "portico"
	// The only warning to expect is that Endpoints are deprecated, once per watch.
	config.WarningHandlerWithContext = rest.NoWarnings{}
	config.Dial = (&net.Dialer{Timeout: 3 * time.Second, KeepAlive: 3 * time.Second}).DialContext
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return retryAfterCap{next} })

	c := &Client{Namespace: namespace}
	server, _, err := rest.DefaultServerUrlFor(config)
	if err == nil {
		c.readyz = server.JoinPath("readyz").String()
		c.http, err = rest.HTTPClientFor(config)
	}
	if err == nil {
		c.Coordination, err = coordinationclient.NewForConfigAndClient(config, c.http)
	}
	if err == nil {
		c.WithWatch, err = client.NewWithWatch(config, client.Options{HTTPClient: c.http, Mapper: mapper()})
	}
	if err != nil {
		return nil, fmt.Errorf("preparing a client for %s: %w", config.Host, err)
	}
	return c, nil
}

// shortenHTTP2Timeouts makes client-go give up a silent connection after 7 s and
// not after 45. These variables are its only setting for that.
func shortenHTTP2Timeouts() error {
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

// retryAfterCap shortens the Retry-After header. While the API server's cache
// recovers it asks for up to 30 s, the more the longer etcd was gone, and
// client-go would still be asleep when the cache is back. Status is patched in bulk
// and can wait, so a patch fails with a RetryAfterError instead.
type retryAfterCap struct{ next http.RoundTripper }

func (s retryAfterCap) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := s.next.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	switch seconds, _ := strconv.Atoi(response.Header.Get("Retry-After")); {
	case seconds <= maxRetryAfter:
	case request.Method == http.MethodPatch && response.StatusCode >= http.StatusTooManyRequests:
		_ = response.Body.Close()
		return nil, RetryAfterError(time.Duration(seconds) * time.Second)
	default:
		response.Header.Set("Retry-After", strconv.Itoa(maxRetryAfter))
	}
	return response, nil
}

// RetryAfterError is a wait that the API server asks for. It is left to the caller,
// because client-go would wait only until the request's context ends.
type RetryAfterError time.Duration

func (e RetryAfterError) Error() string {
	return "the API server asks to wait for " + time.Duration(e).String()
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
	m.Add(corev1.SchemeGroupVersion.WithKind("Namespace"), meta.RESTScopeRoot)
	return m
}

// IsWriteConflict reports whether a write failed because somebody else wrote first.
func IsWriteConflict(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// TryList lists one object in a namespace, or in all if that is empty, to learn
// whether that works.
func (c *Client) TryList(ctx context.Context, list client.ObjectList, namespace string) error {
	return c.markDenial(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		return c.List(ctx, list, client.InNamespace(namespace), client.Limit(1))
	})
}
