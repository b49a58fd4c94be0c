package plan

import (
	"cmp"
	"slices"
)

// filter returns a new list of the items that match.
func filter[T any](items []T, test func(T) bool) []T {
	var matching []T
	for _, item := range items {
		if test(item) {
			matching = append(matching, item)
		}
	}
	return matching
}

// first returns the first item that matches, or nil.
func first[T any](items []*T, test func(*T) bool) *T {
	if i := slices.IndexFunc(items, test); i >= 0 {
		return items[i]
	}
	return nil
}

// distinct returns a list without its repeated items.
func distinct[T comparable](items []T) []T {
	seen := map[T]bool{}
	return filter(items, func(item T) (isNew bool) {
		isNew, seen[item] = !seen[item], true
		return isNew
	})
}

func sortedSet[T cmp.Ordered](items []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(items)))
}
