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
	feed := newFileFeed(in)
	return manifest.Follow(ctx, f.paths, in.log, func(set manifest.Set) {
		feed.apply(set)
		synced()
	})
}

func (f files) load(_ context.Context, in *inbox) error {
	set, err := manifest.Load(f.paths, f.stdin)
	for _, warning := range set.Warnings {
		in.log.Warn(warning)
	}
	newFileFeed(in).apply(set)
	return err
}

// fileFeed puts the facts of some files into the inbox, with the Secrets that they name.
type fileFeed struct {
	inbox  *inbox
	faults []item // those of the last Set
	// secretsOf has the objects that name Secrets, and uses counts how often each is named.
	secretsOf map[plan.Key][]model.Name
	uses      map[model.Name]int
}

func newFileFeed(in *inbox) *fileFeed {
	return &fileFeed{inbox: in, secretsOf: map[plan.Key][]model.Name{}, uses: map[model.Name]int{}}
}

// apply adds Secrets before the Services that name them, and removes them after.
func (f *fileFeed) apply(set manifest.Set) {
	for _, name := range set.Secrets {
		if f.uses[name] > 0 {
			f.inbox.putSecret(name, secretIn(set, name))
		}
	}
	items := f.itemsOf(set)
	var released []model.Name
	for _, each := range items {
		released = append(released, f.secretsOf[each.id]...)
		delete(f.secretsOf, each.id)
		for _, name := range f.inbox.config.SecretsOf(each.fact) {
			f.secretsOf[each.id] = append(f.secretsOf[each.id], name)
			if f.uses[name]++; f.uses[name] == 1 {
				f.inbox.putSecret(name, secretIn(set, name))
			}
		}
	}
	f.inbox.put(items...)
	for _, name := range released {
		if f.uses[name]--; f.uses[name] == 0 {
			delete(f.uses, name)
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

// itemsOf returns the facts that a Set changes. Of two with one key, the later wins.
func (f *fileFeed) itemsOf(set manifest.Set) (items []item) {
	config := f.inbox.config
	for _, fault := range f.faults {
		items = append(items, item{id: fault.id})
	}
	for _, object := range set.Removed {
		id, _ := config.Parse("", object)
		items = append(items, item{id: id})
	}
	for _, object := range set.Objects {
		items = append(items, itemOf(config.Parse("", object)))
	}
	f.faults = nil
	for service, messages := range set.Faults {
		f.faults = append(f.faults, itemOf(plan.Fault(service, messages)))
	}
	if config.NamespacePolicy {
		// Each has the key of the Namespace, and so replaces its first definition.
		for name, messages := range set.NamespaceFaults {
			f.faults = append(f.faults, itemOf(plan.NamespaceFault(name, messages)))
		}
	}
	return append(items, f.faults...)
}
