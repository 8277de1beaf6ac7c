package summary

import (
	"cmp"
	"slices"
)

// Notable cuts a list down to n items, in the same order. Up to half the places go to the items
// with the most refusals, however far down they are, and the rest to the first of the others.
func Notable[T any](items []T, n int, refusals func(T) float64) []T {
	if len(items) <= n {
		return items
	}
	var refused []int
	for i, item := range items {
		if refusals(item) > 0 {
			refused = append(refused, i)
		}
	}
	slices.SortStableFunc(refused, func(a, b int) int { return cmp.Compare(refusals(items[b]), refusals(items[a])) })
	refused = refused[:min(len(refused), (n+1)/2)]

	kept, free := make([]T, 0, n), n-len(refused)
	for i, item := range items {
		switch {
		case slices.Contains(refused, i):
			kept = append(kept, item)
		case free > 0:
			kept = append(kept, item)
			free--
		}
	}
	return kept
}

// Refusals is the rule's denials, unless they were let through.
func (r Rule) Refusals() float64 { return refusals(r.Denied, r.Shadow) }

// Refusals is the key's denials, unless they were let through.
func (k Key) Refusals() float64 { return refusals(k.Denied, k.Shadow) }

func refusals(denied float64, shadow bool) float64 {
	if shadow {
		return 0
	}
	return denied
}
