package local_test

import (
	"testing"
	"time"

	"github.com/allot/allot/local"
)

func TestCalendarWindows(t *testing.T) {
	const day, week, month = local.CalendarDay, local.CalendarWeek, local.CalendarMonth
	for _, c := range []struct {
		name, zone string
		per        local.Micros
		start, end string
	}{
		{"23 hours", "Europe/Berlin", day, "2025-03-30T00:00:00+01:00", "2025-03-31T00:00:00+02:00"},
		{"25 hours", "Europe/Berlin", day, "2025-10-26T00:00:00+02:00", "2025-10-27T00:00:00+01:00"},
		{"half an hour lost", "Australia/Lord_Howe", day, "2024-10-06T00:00:00+10:30", "2024-10-07T00:00:00+11:00"},
		{"no midnight", "America/Sao_Paulo", day, "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"},
		{"before no midnight", "America/Sao_Paulo", day, "2018-11-03T00:00:00-03:00", "2018-11-04T01:00:00-02:00"},
		{"last hour twice", "America/Sao_Paulo", day, "2018-02-17T00:00:00-02:00", "2018-02-18T00:00:00-03:00"},
		{"midnight twice", "America/Havana", day, "2024-11-03T00:00:00-04:00", "2024-11-04T00:00:00-05:00"},
		{"back across midnight", "America/St_Johns", day, "2006-10-29T00:00:00-02:30", "2006-10-30T00:00:00-03:30"},
		{"before a day that never was", "Pacific/Apia", day, "2011-12-29T00:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		{"past the zone's table", "America/New_York", day, "2040-12-31T00:00:00-05:00", "2041-01-01T00:00:00-05:00"},
		{"summer past the zone's table", "America/New_York", day, "2041-03-10T00:00:00-05:00", "2041-03-11T00:00:00-04:00"},
		{"short week", "America/New_York", week, "2025-03-03T00:00:00-05:00", "2025-03-10T00:00:00-04:00"},
		{"week over the new year", "Asia/Kolkata", week, "2024-12-30T00:00:00+05:30", "2025-01-06T00:00:00+05:30"},
		{"leap February", "UTC", month, "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"},
		{"long October", "Europe/London", month, "2025-10-01T00:00:00+01:00", "2025-11-01T00:00:00Z"},
	} {
		t.Run(c.name, func(t *testing.T) {
			zone, err := time.LoadLocation(c.zone)
			if err != nil {
				t.Fatal(err)
			}
			l, start, end := &local.Limit{Kind: local.Calendar, Per: c.per, Zone: zone}, instant(t, c.start), instant(t, c.end)
			for now := start; now < end; now += 900 * local.Second {
				for _, at := range []local.Micros{now, now + 900*local.Second - 1} {
					if from, to := l.Window(at); from != start || to != end {
						t.Fatalf("%v lies in %v to %v", time.UnixMicro(int64(at)).In(zone),
							time.UnixMicro(int64(from)).In(zone), time.UnixMicro(int64(to)).In(zone))
					}
				}
			}
		})
	}
}

func instant(t *testing.T, text string) local.Micros {
	t.Helper()
	at, err := time.Parse(time.RFC3339, text)
	if err != nil {
		t.Fatal(err)
	}
	return local.Micros(at.UnixMicro())
}
