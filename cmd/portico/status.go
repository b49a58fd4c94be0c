package main

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/portico-proxy/portico/internal/admin"
	"github.com/portico-proxy/portico/internal/app"
	"github.com/portico-proxy/portico/internal/cli"
)

const askUsage = "ADDRESS: The admin address of the Portico to ask, as HOST:PORT or unix:PATH."

var statusCommand = cli.Command{
	Name:    "status",
	Summary: "Show a running Portico's ports, connections and Envoys",
	About: "Lists a running Portico's ports, with their pods, connections and state, and each Envoy with the version that it accepted. " +
		"The counters come from the Envoys that are connected to that Portico.",
	Examples: []cli.Example{
		{Why: "Ask the Portico in a pod", Line: "kubectl -n portico exec deploy/portico -c portico -- portico status"},
		{Why: "List what is not served", Line: `portico status -o json | jq '.ports[] | select(.state != "Serving")'`},
	},
	Declare: func(f *cli.Flags) cli.Job {
		address := declareAdminAddress(f)
		var output cli.Format
		output.Declare(f)
		return func(ctx context.Context, c cli.Call) error {
			client, err := clientOf(*address)
			if err != nil {
				return err
			}
			status, err := client.Status(ctx)
			if err != nil {
				return withAdvice(err, "or run this in Portico's pod with kubectl exec")
			}
			return output.Print(c.Stdout, status)
		}
	},
}

func declareAdminAddress(f *cli.Flags) *app.Socket {
	address := new(app.Socket)
	cli.Value(f, address, "admin-address", admin.DefaultAddress, cli.OrNone(cli.ParseSocket), askUsage)
	return address
}

func clientOf(address app.Socket) (admin.Client, error) {
	if address == (app.Socket{}) {
		return admin.Client{}, cli.UsageErrorf("-admin-address is empty, so there is no process to ask")
	}
	return admin.ClientAt(address.Network, address.Address), nil
}

// withAdvice says what to do about a process that cannot be reached.
func withAdvice(err error, alternative string) error {
	if _, unreachable := errors.AsType[*net.OpError](err); unreachable {
		return fmt.Errorf("%w\nGive the address of a running Portico with -admin-address, %s", err, alternative)
	}
	return err
}
