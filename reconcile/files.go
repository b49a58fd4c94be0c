package reconcile

import (
	"context"
	"io"

	"github.com/portico-proxy/portico/internal/keyring"
	"github.com/portico-proxy/portico/internal/manifest"
	"github.com/portico-proxy/portico/internal/model"
	"github.com/portico-proxy/portico/internal/plan"
)

// Files returns the Source of manifest files and folders. The path "-" is stdin.
func Files(paths []string, stdin io.Reader) Source { return files{paths, stdin} }

type files struct {
	paths []string
	stdin io.Reader
}

func (f files) follow(ctx context.Context, in *inbox, synced func()) error {
	feed := fileFeed{inbox: in, facts: in.newFeed()}
	return manifest.Follow(ctx, f.paths, in.log, func(set manifest.Set) {
		feed.replace(set)
		synced()
	})
}

func (f files) load(_ context.Context, in *inbox) error {
	set, err := manifest.Load(f.paths, f.stdin)
	for _, warning := range set.Warnings {
		in.log.Warn(warning)
	}
	feed := fileFeed{inbox: in, facts: in.newFeed()}
	feed.replace(set)
	return err
}

// fileFeed puts the facts of some files into the inbox, with the Secrets that they name.
type fileFeed struct {
	inbox   *inbox
	facts   *feed
	secrets map[model.Name]bool
}

// replace adds Secrets before the Services that name them, and removes them after.
func (f *fileFeed) replace(set manifest.Set) {
	items, before := itemsOf(f.inbox.config, set), f.secrets
	f.secrets = map[model.Name]bool{}
	for _, each := range items {
		for _, name := range f.inbox.config.SecretsOf(each.fact) {
			if !f.secrets[name] {
				f.secrets[name] = true
				f.inbox.putSecret(name, secretIn(set, name))
			}
		}
	}
	f.facts.replace(items)
	for name := range before {
		if !f.secrets[name] {
			f.inbox.putSecret(name, nil)
		}
	}
}

func secretIn(set manifest.Set, name model.Name) *keyring.Secret {
	switch secret, fault := set.Secret(name); {
	case fault != "":
		return keyring.Malformed(fault)
	case secret != nil:
		return keyring.Read(secret)
	}
	return nil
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
