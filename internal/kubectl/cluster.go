// Package kubectl answers `kubectl portico`, from outside the cluster and through
// the API server alone.
//
// What it says of a Service is what Portico wrote on that Service, or what a replica
// answers. It never plans, because that would take flags that it may not be able to read.
package kubectl

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Cluster is an API server, with the user's own rights.
type Cluster struct {
	// Namespace is that of -n, or else of the context.
	Namespace string

	contextNamespace string
	config           *rest.Config
	http             *http.Client
	core             *corev1client.CoreV1Client
	discovery        *discoveryv1client.DiscoveryV1Client
}

// Connect sends no request yet.
func Connect(rules *clientcmd.ClientConfigLoadingRules, overrides clientcmd.ConfigOverrides) (*Cluster, error) {
	given := overrides.Context.Namespace
	overrides.Context.Namespace = ""
	kubeconfig := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &overrides)
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster found: give --kubeconfig FILE, or set KUBECONFIG")
	}
	if err != nil {
		return nil, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.QPS, config.UserAgent = -1, "kubectl-portico"
	c := &Cluster{config: config}
	c.contextNamespace, _, err = kubeconfig.Namespace()
	c.Namespace = cmp.Or(given, c.contextNamespace)
	if err == nil {
		c.http, err = rest.HTTPClientFor(config)
	}
	if err == nil {
		c.core, err = corev1client.NewForConfigAndClient(config, c.http)
	}
	if err == nil {
		c.discovery, err = discoveryv1client.NewForConfigAndClient(config, c.http)
	}
	if err != nil {
		return nil, fmt.Errorf("preparing a client for %s: %w", config.Host, err)
	}
	return c, nil
}

// DescribeNamespace names a namespace in a message. An empty one is all.
func DescribeNamespace(namespace string) string {
	if namespace == "" {
		return "any namespace"
	}
	return "the namespace " + namespace
}
