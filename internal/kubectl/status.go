package kubectl

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/portico-proxy/portico/internal/report"
)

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
				answer.Error = fmt.Sprintf("%s answers in its place, as happens while two pods share a node's ports", status.Pod)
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
