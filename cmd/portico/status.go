package main

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/portico-proxy/portico/internal/admin"
)

const askUsage = "ADDRESS: The admin address of the process to ask, as HOST:PORT or unix:PATH."

var statusCommand = command{
	name:    "status",
	summary: "Show a running process's ports, connections and Envoys",
	about: "Asks a running process for its ports, with their pods, connections and state, and for each Envoy with the version that it accepted. " +
		"The counters are those of the Envoy beside that process.",
	examples: []example{
		{"Ask the Portico in a pod", "kubectl -n portico exec deploy/portico -c portico -- portico status"},
		{"List what is not served", `portico status -o json | jq '.ports[] | select(.state != "Serving")'`},
	},
	declare: func(f *flags) job {
		var address socket
		var output format
		value(f, &address, "admin-address", defaultAdminAddress, orNone(parseSocket), askUsage)
		output.declare(f)
		return func(ctx context.Context, c call) error {
			client, err := clientOf(address)
			if err != nil {
				return err
			}
			status, err := client.Status(ctx)
			if err != nil {
				return withAdvice(err, "or run this in Portico's pod by kubectl exec")
			}
			return output.print(c.stdout, status)
		}
	},
}

func clientOf(address socket) (admin.Client, error) {
	if address == (socket{}) {
		return admin.Client{}, wrongCallf("-admin-address is empty, so there is no process to ask")
	}
	return admin.Client{Network: address.network, Address: address.address}, nil
}

// withAdvice says what to do about a process that cannot be reached.
func withAdvice(err error, alternative string) error {
	if _, unreachable := errors.AsType[*net.OpError](err); unreachable {
		return fmt.Errorf("%w\nName a running Portico by -admin-address, %s", err, alternative)
	}
	return err
}
