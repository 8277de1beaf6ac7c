package report

import "math"

// Node is how one node fared.
type Node struct {
	Offered  Amount  `json:"offered"`
	Admitted Amount  `json:"admitted"`
	Fraction float64 `json:"fraction"` // of the offered tokens that were admitted
	// OfFleet is Fraction over the fleet's, so 1 is fair.
	OfFleet         float64 `json:"of_fleet"`
	KilledAtSeconds float64 `json:"killed_at_seconds,omitempty"`
}

// fairness takes the time before a kill and the time after it separately. The
// nodes' shares of the load change then, and the fleet's fraction may as well.
func (r Run) fairness() (nodes []Node, worst float64) {
	fleetBefore, fleetAfter := r.Tally(0, r.KilledFirstAt), r.Tally(r.KilledFirstAt, forever)
	for i := range r.Ledgers {
		alone := r
		alone.Ledgers = r.Ledgers[i : i+1]
		own := alone.Tally(0, forever)
		offeredBefore := alone.Tally(0, r.KilledFirstAt).Offered.Tokens
		fair := float64(offeredBefore)*fleetBefore.fraction() + float64(own.Offered.Tokens-offeredBefore)*fleetAfter.fraction()

		n := Node{Offered: own.Offered, Admitted: own.Admitted, Fraction: own.fraction(), OfFleet: against(float64(own.Admitted.Tokens), fair)}
		if i == 0 {
			n.KilledAtSeconds = r.KilledFirstAt.Seconds()
		}
		nodes, worst = append(nodes, n), max(worst, math.Abs(n.OfFleet-1))
	}
	return nodes, worst
}

func (t Tally) fraction() float64 { return ratio(t.Admitted.Tokens, t.Offered.Tokens) }
