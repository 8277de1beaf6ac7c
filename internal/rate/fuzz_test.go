package rate

import "testing"

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"100/s", "2 per Hour", "5/15m", "1,000 requests / 1h30m", "9/month", "1/0s", "1/99999999999w"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(r.String()); r.N < 0 || r.Monthly == (r.Per > 0) || err != nil || again != r {
			t.Errorf("%q is %+v, and %q is %+v, %v", text, r, r, again, err)
		}
	})
}
