// Package kubectl answers `kubectl portico`, from outside the cluster and through
// the API server alone.
//
// What it says of a Service is what Portico wrote on that Service, or what a replica
// answers. It never plans, because that would take flags that it may not be able to read.
package kubectl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	discoveryv1client "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/portico-proxy/portico/internal/report"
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

// Connect finds the cluster as kubectl does, unless path names a kubeconfig. It sends no request yet.
func Connect(path string, overrides clientcmd.ConfigOverrides) (*Cluster, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = path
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

// parallelRequests bounds the load on the API server, where a DaemonSet has many pods.
const parallelRequests = 16

// Status asks every replica, and adds up the answers.
func (c *Cluster) Status(ctx context.Context, i Installation) report.Fleet {
	fleet := report.Fleet{Installation: i.Name, Namespace: i.Namespace, Replicas: make([]report.Replica, len(i.replicas))}
	var asking errgroup.Group
	asking.SetLimit(parallelRequests)
	for n, r := range i.replicas {
		asking.Go(func() error {
			answer := report.Replica{Pod: r.Name, Node: r.Spec.NodeName, Flags: r.flags}
			switch status, err := c.adminOf(r).Status(ctx); {
			case err != nil:
				answer.Error = err.Error()
			case status.Pod != "" && status.Pod != r.Name: // It would be counted twice.
				answer.Error = fmt.Sprintf("%s answered instead, which happens while two pods share a node's ports", status.Pod)
			default:
				answer.Status = &status
			}
			fleet.Replicas[n] = answer
			return nil
		})
	}
	_ = asking.Wait() // Each error is in its Replica.
	fleet.AddUp()
	return fleet
}
