package top

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/allot/allot/internal/summary"
)

// Order is what comes first among rules and keys. It is a [pflag.Value].
type Order string

// The orders.
const (
	ByRequests Order = "requests"
	ByDenials  Order = "denials"
)

// Set reads the name of an order, or of the column that it goes by.
func (o *Order) Set(name string) error {
	switch name {
	case "requests", "offered":
		*o = ByRequests
	case "denials", "denied":
		*o = ByDenials
	default:
		return fmt.Errorf("want %s or %s", ByRequests, ByDenials)
	}
	return nil
}

func (o *Order) String() string { return string(*o) }

// Type names the flag's value in its help.
func (*Order) Type() string { return "order" }

func (o Order) other() Order {
	if o == ByDenials {
		return ByRequests
	}
	return ByDenials
}

// Sorted returns the fleet with its rules and keys in an order, and no more than 100 keys. By
// denials, those of shadow rules come after those that were enforced.
func (f Fleet) Sorted(order Order) Fleet {
	f.Rules, f.Keys = slices.Clone(f.Rules), slices.Clone(f.Keys)
	if order == ByDenials {
		slices.SortStableFunc(f.Rules, func(a, b Rule) int {
			return cmp.Or(cmp.Compare(b.Refusals(), a.Refusals()), cmp.Compare(b.Denied, a.Denied))
		})
		slices.SortStableFunc(f.Keys, func(a, b summary.Key) int {
			return cmp.Or(cmp.Compare(b.Refusals(), a.Refusals()), cmp.Compare(b.Denied, a.Denied))
		})
	}
	f.Keys = summary.Notable(f.Keys, mostKeys, summary.Key.Refusals)
	return f
}
