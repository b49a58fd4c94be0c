package reconcile

import (
	"context"
	"io"

	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/plan"
)

// Files returns the Source of manifest files and folders. The path "-" is stdin.
func Files(paths []string, stdin io.Reader) Source { return files{paths, stdin} }

type files struct {
	paths []string
	stdin io.Reader
}

func (f files) follow(ctx context.Context, in *inbox, synced func()) error {
	feed := in.newFeed()
	return manifest.Follow(ctx, f.paths, in.log, func(set manifest.Set) {
		feed.replace(itemsOf(in.config, set))
		synced()
	})
}

func (f files) load(_ context.Context, in *inbox) error {
	set, err := manifest.Load(f.paths, f.stdin)
	for _, warning := range set.Warnings {
		in.log.Warn(warning)
	}
	in.newFeed().replace(itemsOf(in.config, set))
	return err
}

func itemsOf(config *plan.Config, set manifest.Set) []item {
	items := make([]item, 0, len(set.Objects)+len(set.Faults))
	for _, object := range set.Objects {
		items = append(items, itemOf(config.Parse("", object)))
	}
	for service, messages := range set.Faults {
		items = append(items, itemOf(plan.Fault(service, messages)))
	}
	if config.NamespacePolicy {
		// These come last, so that each replaces the Namespace's first definition.
		for name, messages := range set.NamespaceFaults {
			items = append(items, itemOf(plan.NamespaceFault(name, messages)))
		}
	}
	return items
}
