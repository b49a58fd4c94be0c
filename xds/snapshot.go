package xds

import (
	"cmp"
	"slices"
	"time"

	"github.com/Masterminds/semver/v3"
)

// Diff is what an update changed. Its keys are sorted by type, then name.
type Diff struct {
	// Sequence counts updates from 1. It and Version are the current ones if
	// nothing differed.
	Sequence                uint64
	Version                 string
	Added, Changed, Removed []Key
}

// Empty reports whether nothing differed.
func (d Diff) Empty() bool { return len(d.Added)+len(d.Changed)+len(d.Removed) == 0 }

// maxTombstones is how many removed and replaced resources are remembered.
const maxTombstones = 4096

// snapshot is the current configuration. An update costs what it changes.
type snapshot struct {
	entries  [kinds]map[string]*entry
	peak     int // the most entries there ever were
	sequence uint64
	hashSum  uint32 // of all entries
	semver   semver.Version
	version  string        // semver as text; empty before the first update
	versions [kinds]string // the version at which each kind last changed

	// tombstones are the clusters and listeners that were last removed or given
	// other settings, oldest first: see stream.resume.
	tombstones []id
}

// change is one resource's part in an update. A nil entry means absent.
type change struct {
	id
	before, after *entry
}

func newSnapshot() *snapshot {
	s := &snapshot{}
	for k := range kinds {
		s.entries[k] = map[string]*entry{}
	}
	return s
}

// apply stores the entries, and returns what differed and a reference to the update.
// The first call makes version 1.0.0, whatever it brings.
func (s *snapshot) apply(entries map[id]*entry, since time.Time) ([]change, updateRef) {
	update := &updateRef{sequence: s.sequence + 1, previousVersion: s.version, eventTime: since}
	var changes []change
	largest := none
	for i, after := range entries {
		c := change{i, s.entries[i.kind][i.name], after}
		size := bumpFor(i.kind, c.before, c.after)
		if size == none {
			continue
		}
		s.store(c, update)
		if c.before != nil && size > patch && i.kind.wildcardByDefault() {
			s.addTombstone(i)
		}
		changes, largest = append(changes, c), max(largest, size)
	}
	first := s.sequence == 0
	if first {
		largest = major
	}
	if largest == none {
		return nil, updateRef{}
	}

	s.semver = nextVersion(s.semver, largest, s.hashSum)
	s.sequence, s.version = update.sequence, s.semver.String()
	total := 0
	for k := range kinds {
		total += len(s.entries[k])
		if first {
			s.versions[k] = s.version
		}
	}
	s.peak = max(s.peak, total)
	for _, c := range changes {
		s.versions[c.kind] = s.version
	}
	slices.SortFunc(changes, func(a, b change) int {
		return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(a.name, b.name))
	})
	return changes, *update
}

func (s *snapshot) store(c change, update *updateRef) {
	if c.before != nil {
		s.hashSum -= uint32(c.before.hash)
		update = c.before.created
	}
	if c.after == nil {
		delete(s.entries[c.kind], c.name)
		return
	}
	c.after.created = update
	s.hashSum += uint32(c.after.hash)
	s.entries[c.kind][c.name] = c.after
}

func (s *snapshot) addTombstone(i id) {
	if len(s.tombstones) == maxTombstones {
		s.tombstones = s.tombstones[1:]
	}
	s.tombstones = append(s.tombstones, i)
}

func (s *snapshot) diff(changes []change) Diff {
	d := Diff{Sequence: s.sequence, Version: s.version}
	for _, c := range changes {
		switch {
		case c.before == nil:
			d.Added = append(d.Added, c.key())
		case c.after == nil:
			d.Removed = append(d.Removed, c.key())
		default:
			d.Changed = append(d.Changed, c.key())
		}
	}
	return d
}
