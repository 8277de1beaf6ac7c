package local_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

func calendarIn(t *testing.T, name string, per local.Micros) *local.Limit {
	t.Helper()
	zone, err := time.LoadLocation(name)
	expect.NoError(t, err)
	return &local.Limit{Kind: local.Calendar, Per: per, Zone: zone}
}

func TestAnchoredWindows(t *testing.T) {
	const day, week, month = local.CalendarDay, local.CalendarWeek, local.CalendarMonth
	for _, c := range []struct {
		name, zone         string
		per                local.Micros
		anchor, start, end string
	}{
		{"the 15th", "UTC", month, "2024-06-15T09:30:05.9Z", "2024-12-15T09:30:05Z", "2025-01-15T09:30:05Z"},
		{"before the anchor", "UTC", month, "2030-06-15T00:00:00Z", "2024-02-15T00:00:00Z", "2024-03-15T00:00:00Z"},
		{"into February", "UTC", month, "2024-12-31T12:00:00Z", "2025-01-31T12:00:00Z", "2025-02-28T12:00:00Z"},
		{"out of February", "UTC", month, "2024-12-31T12:00:00Z", "2025-02-28T12:00:00Z", "2025-03-31T12:00:00Z"},
		{"out of a leap February", "UTC", month, "2024-12-30T00:00:00Z", "2028-02-29T00:00:00Z", "2028-03-30T00:00:00Z"},
		{"read in the zone", "America/New_York", month, "2025-01-01T02:00:00Z", "2025-02-28T21:00:00-05:00", "2025-03-31T21:00:00-04:00"},
		{"Sunday", "Europe/Berlin", week, "2025-01-05T18:00:00+01:00", "2025-03-23T18:00:00+01:00", "2025-03-30T18:00:00+02:00"},
		{"to a skipped time", "Europe/Berlin", day, "2025-01-01T02:30:00+01:00", "2025-03-29T02:30:00+01:00", "2025-03-30T03:00:00+02:00"},
		{"from a repeated time", "Europe/Berlin", day, "2025-01-01T02:30:00+01:00", "2025-10-26T02:30:00+02:00", "2025-10-27T02:30:00+01:00"},
	} {
		t.Run(c.name, func(t *testing.T) {
			l, start, end := calendarIn(t, c.zone, c.per), instant(t, c.start), instant(t, c.end)
			l.Anchor = l.AnchorAt(time.UnixMicro(int64(instant(t, c.anchor))))
			for now := start; now < end; now += 900 * local.Second {
				for _, at := range []local.Micros{now, min(now+900*local.Second, end) - 1} {
					from, to := l.Window(at)
					expect.Equal(t, "window", [2]local.Micros{from, to}, [2]local.Micros{start, end})
				}
			}
		})
	}
}

func TestAnchoredWindowsLeaveNoGap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, zone := range []string{"UTC", "America/Sao_Paulo", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia"} {
		for _, per := range []local.Micros{local.CalendarDay, local.CalendarWeek, local.CalendarMonth} {
			for range 20 {
				l := calendarIn(t, zone, per)
				l.Anchor = l.AnchorAt(time.Unix(random.Int64N(2e9), 0))
				expect.Equal(t, "the anchor of its own time", l.AnchorAt(l.AnchorTime()), l.Anchor)
				_, now := l.Window(instant(t, "2011-01-01T00:00:00Z"))
				for range 400 {
					start, end := l.Window(now)
					from, to := l.Window(end - 1)
					if start != now || end <= now || from != start || to != end {
						t.Fatalf("%+v: %d lies in %d to %d, whose last instant lies in %d to %d", l, now, start, end, from, to)
					}
					now = end
				}
			}
		}
	}
}
