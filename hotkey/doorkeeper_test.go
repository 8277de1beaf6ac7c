package hotkey

import (
	"testing"
	"time"
)

func TestDoorkeeperAdmitsSteadyKeys(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		visits []time.Duration
		needed int
		at     time.Duration
		want   bool
	}{
		"never seen":          {nil, 2, s, false},
		"second request":      {[]time.Duration{0}, 2, s, true},
		"of the same moment":  {[]time.Duration{0, 0, 0}, 2, s / 10, false},
		"too long after":      {[]time.Duration{0}, 2, 11 * s, false},
		"too few":             {[]time.Duration{0, s}, 4, 2 * s, false},
		"enough, over a time": {[]time.Duration{0, 9 * s, 18 * s}, 4, 27 * s, true},
		"near its limit":      {[]time.Duration{0, s}, 0, 2 * s, false},
	} {
		for _, start := range []time.Duration{0, 1<<16*doorTick - s/2} { // the ticks wrap around
			d := NewDoorkeeper(100)
			for _, at := range tc.visits {
				d.Visit(7, start+at, tc.needed)
			}
			if _, got := d.Admit(7|1<<60, start+tc.at, 1); got {
				t.Errorf("%s: another key was admitted", name)
			}
			if heat, got := d.Admit(7, start+tc.at, 1); got != tc.want || got && (heat.Span != tc.at || heat.Calls != int64(len(tc.visits))) {
				t.Errorf("%s: got %t, %+v", name, got, heat)
			}
		}
	}
}
