package local

import (
	"math"
	"math/bits"

	"github.com/cespare/xxhash/v2"
)

const (
	sketchBits  = 13  // 8,192 registers of one byte: a standard error of 1.15%
	sketchExact = 256 // members counted exactly, before the registers are worth their memory
	sketchRanks = 64 - sketchBits + 1
)

// sketch is usage by members, estimated with a HyperLogLog that starts afresh
// in each window. It cannot tell a member from a stranger, or remove one.
type sketch struct {
	end     Micros
	few     map[uint64]struct{}
	many    *registers
	count   int64
	weight  Weight
	unnamed int64 // usage that was restored from a summary
}

type registers struct {
	rank      [1 << sketchBits]uint8
	histogram [sketchRanks + 1]int32
}

func (s *sketch) used() int64 { return s.weight.Of(s.count) + s.unnamed }

func (s *sketch) advance(l *Limit, _, now Micros) {
	if now >= s.end {
		s.clear()
		_, s.end = l.Window(now)
	}
}

func (s *sketch) charge(_ *Limit, _ Micros, t tokens) {
	s.weight = t.weight
	hash := xxhash.Sum64String(t.member) // unseeded, like Redis's, so the same members give the same estimate
	if s.many != nil {
		if s.many.add(hash) {
			s.count = max(s.count, s.many.estimate())
		}
		return
	}
	if s.few == nil {
		s.few = map[uint64]struct{}{}
	}
	s.few[hash] = struct{}{}
	s.count = int64(len(s.few))
	if s.count > sketchExact {
		s.many = new(registers)
		s.many.histogram[0] = 1 << sketchBits
		for hash := range s.few {
			s.many.add(hash)
		}
		s.few = nil
	}
}

// add reports whether it changed a register.
func (r *registers) add(hash uint64) bool {
	old := &r.rank[hash>>(64-sketchBits)]
	rank := uint8(min(bits.LeadingZeros64(hash<<sketchBits)+1, sketchRanks))
	if rank <= *old {
		return false
	}
	r.histogram[*old]--
	r.histogram[rank]++
	*old = rank
	return true
}

// estimate is Otmar Ertl's improved estimator, which needs no table of biases.
// Its correction for nearly 2^64 members is left out.
func (r *registers) estimate() int64 {
	const m = 1 << sketchBits
	var sum float64
	for rank := sketchRanks; rank > 0; rank-- {
		sum = (sum + float64(r.histogram[rank])) / 2
	}
	empty := float64(r.histogram[0]) / m
	sum += m * empty
	for factor := 1.0; empty > 1e-12; factor *= 2 {
		empty *= empty
		sum += m * empty * factor
	}
	return int64(math.Round(m * m / (2 * math.Ln2 * sum)))
}

func (s *sketch) lapsed(*Limit, Micros, Micros) bool { return false }

func (s *sketch) credit(*Limit, Micros, tokens) {}

func (s *sketch) wait(_ *Limit, now Micros, n int64) Micros {
	if n <= 0 {
		return 0
	}
	return s.end - now
}

func (s *sketch) life(_ *Limit, now Micros, _ int64) Micros { return s.end - now }

func (s *sketch) restore(_ *Limit, _ Micros, u Usage) { s.unnamed += max(u.Used-s.used(), 0) }

func (s *sketch) clear() { *s = sketch{end: s.end} }

func (s *sketch) clone() engine { return new(*s) }
