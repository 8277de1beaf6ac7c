package report

import "math"

// Node is how one node fared.
type Node struct {
	Offered  Amount  `json:"offered"`
	Admitted Amount  `json:"admitted"`
	Fraction float64 `json:"fraction"` // of the offered tokens that were admitted
	// OfFleet is Fraction over the fleet's while this node lived, so 1 is fair.
	OfFleet         float64 `json:"of_fleet"`
	KilledAtSeconds float64 `json:"killed_at_seconds,omitempty"`
}

func (r Run) fairness() (nodes []Node, worst float64) {
	whole := r.Tally(0, forever)
	for i := range r.Ledgers {
		alone := r
		alone.Ledgers = r.Ledgers[i : i+1]
		own, fleet := alone.Tally(0, forever), whole
		n := Node{Offered: own.Offered, Admitted: own.Admitted, Fraction: ratio(own.Admitted.Tokens, own.Offered.Tokens)}
		if i == 0 && r.KilledFirstAt > 0 {
			n.KilledAtSeconds, fleet = r.KilledFirstAt.Seconds(), r.Tally(0, r.KilledFirstAt)
		}
		fair := float64(own.Offered.Tokens) * ratio(fleet.Admitted.Tokens, fleet.Offered.Tokens)
		n.OfFleet = against(float64(own.Admitted.Tokens), fair)
		nodes, worst = append(nodes, n), max(worst, math.Abs(n.OfFleet-1))
	}
	return nodes, worst
}
