package allot

import "github.com/allot/allot/local"

// Kind is a way of counting, for code that is given a [Limit] and must know which.
type Kind uint8

// The kinds, each named after the function that makes it.
const (
	KindTokenBucket   = Kind(local.TokenBucket)
	KindLeakyBucket   = Kind(local.LeakyBucket)
	KindCooldown      = Kind(local.Cooldown)
	KindFixedWindow   = Kind(local.FixedWindow)
	KindCalendar      = Kind(local.Calendar)
	KindQuota         = Kind(local.Quota)
	KindSlidingWindow = Kind(local.SlidingWindow)
	KindDistinct      = Kind(local.Distinct)
	KindConcurrency   = Kind(local.Concurrency)
	KindUnlimited     = Kind(local.Unlimited)
)

var kindNames = [...]string{
	local.TokenBucket: "TokenBucket", local.LeakyBucket: "LeakyBucket", local.Cooldown: "Cooldown",
	local.FixedWindow: "FixedWindow", local.Calendar: "Calendar", local.Quota: "Quota",
	local.SlidingWindow: "SlidingWindow", local.Distinct: "Distinct", local.ApproxDistinct: "approximate Distinct",
	local.Concurrency: "Concurrency", local.Unlimited: "Unlimited",
}

// String returns a name such as "TokenBucket".
func (k Kind) String() string { return nameOf(kindNames[:], int(k)) }
