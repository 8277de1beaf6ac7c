package local

import "math"

// Weight is how much each token counts for in a node's share, in parts of a token. A node with a
// fifth of a limit counts each five times, as if four others had spent one too. Shares thus need
// no limit of their own, and may be smaller than one request.
type Weight int32

const (
	// FullWeight is that of a node with the whole limit: each token counts once.
	FullWeight Weight = 1024

	// noShare is the weight in a record that is not a share.
	noShare Weight = 0
)

// EqualWeight is that of one of so many nodes with equal shares.
func EqualWeight(nodes int64) Weight { return Weight(min(nodes*int64(FullWeight), math.MaxInt32)) }

// weightOf is that of a node with a portion, in millionths.
func weightOf(portion int64) Weight {
	return Weight(ceilDiv(WholeShare*int64(FullWeight), max(portion, 1)))
}

// Of is what n tokens count for, rounded up.
func (w Weight) Of(n int64) int64 {
	if w <= FullWeight {
		return n
	}
	whole, rest := mulDiv(n, int64(w), int64(FullWeight), MaxUsage)
	return whole + min(rest, 1)
}

// roundedUp is by how many parts of a token Of overstates n tokens.
func (w Weight) roundedUp(n int64) int64 {
	const parts = int64(FullWeight)
	return (parts - n%parts*int64(w)%parts) % parts
}

// TokensIn is how many tokens count for no more than used.
func (w Weight) TokensIn(used int64) int64 {
	whole, _ := mulDiv(used, int64(FullWeight), int64(max(w, FullWeight)), MaxUsage)
	return whole
}
