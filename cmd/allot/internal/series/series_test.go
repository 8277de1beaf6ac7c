package series

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestExports(t *testing.T) {
	const want = "2024-03-13 13:00:00 1m0s [1200 0 NaN 7.5]"
	for name, c := range map[string]struct {
		Options
		text string
	}{
		"plain":         {text: "timestamp,value\n2024-03-13 13:00:00,1200\n2024-03-13 13:01:00,0\n2024-03-13 13:03:00,7.5\n"},
		"no header":     {text: "2024-03-13T13:00Z,1200\n2024-03-13T13:01Z,0\n2024-03-13T13:03Z,7.5"},
		"other name":    {text: "Zeit;Anfragen\n13.03.2024 13:00;1.200\n13.03.2024 13:01;0\n13.03.2024 13:03;7,5\n"},
		"dashboard":     {text: "\ufeffsep=,\r\n\"Time\",\"sum(requests)\"\r\n1710334800000,1200\r\n1710334860020,0\r\n1710334920000,null\r\n1710334980000,7.5\r\n"},
		"American":      {text: "Requests\n\nDate,Time,Count\n3/13/24,1:00 PM,\"1,200\"\n3/13/24,1:01 PM,0\n3/13/24,1:03 PM,7.5\n,,\n"},
		"shuffled":      {text: "value\ttimestamp\n7.5\t2024-03-13T15:03:00+02:00\n0\tMar 13, 2024 @ 13:01:00.000\n1.2e3\t1710334800\n0\t13-Mar-2024 13:01 UTC\n"},
		"status codes":  {Options{Column: "200"}, `"Time","429","200"` + "\n1710334800,1,1200\n1710334860,1,0\n1710334980,1,7.5\n"},
		"other names":   {Options{Column: "200"}, "Zeit;429;200\n1710334800;1;1200\n1710334860;1;0\n1710334980;1;7,5\n"},
		"numeric title": {text: "Time,60\ntime,n\n1710334800,1200\n1710334860,0\n1710334980,7.5\n"},
		"column":        {Options{Column: "B"}, "time,a,b\n1710334800,1,1200\n1710334860,1,0\n1710334980,1,7.5\n"},
	} {
		s, err := c.Read(strings.NewReader(c.text))
		if got := fmt.Sprint(s.Start.UTC().Format(time.DateTime), " ", s.Interval, s.Values); err != nil || got != want {
			t.Errorf("%s: got %s, %v", name, got, err)
		}
	}
}

func TestOptionsSettleDoubts(t *testing.T) {
	for options, want := range map[Options]string{
		{Dates: "dmy", Decimal: "point"}: "February [1.234 5]",
		{Dates: "mdy", Decimal: "comma"}: "January [1234 5]",
	} {
		s, err := options.Read(strings.NewReader("time,value\n01/02/2024 10:00,1.234\n01/02/2024 10:01,5\n"))
		if got := fmt.Sprint(s.Start.Month(), s.Values); err != nil || got != want {
			t.Errorf("%+v: got %s, %v", options, got, err)
		}
	}
}

func TestBadFilesAreExplained(t *testing.T) {
	const head = "timestamp,value\n"
	for text, want := range map[string]string{
		"":                                    "empty",
		"hello\n":                             "no header",
		"Time,200,429\n1,2,3\n":               `--column, from ["200" "429"]`,
		`{"data":{"resultType":"matrix"}}`:    "Prometheus JSON",
		"[\n  {\"time\": 1, \"value\": 2}\n]": "this is JSON",
		head:                                  "no rows",
		"time,a,b\n1,2,3\n":                   `--column, from ["a" "b"]`,
		"time,value,value\n1,2,3\n":           "two columns are named value",
		head + "1,5\n":                        "only one row",
		head + "1,5\n2,-1\n":                  `line 3: the value is "-1"`,
		head + "1,5\n2,Inf\n":                 `line 3: the value is "Inf"`,
		head + "1,5\n2,1e99\n":                `line 3: the value is "1e99"`,
		head + "1,5\n2,1.2K\n":                `line 3: the value is "1.2K"`,
		head + "1,5\n2,1,234\n":               "line 3: 3 fields",
		head + "1,5\n2,\"1,234\"\n":           `line 3: "1,234" may have decimals or thousands`,
		head + "1,5\nTotal,5\n":               `line 3: the timestamp is "Total"`,
		head + "2024-02-30,5\n":               `line 2: the timestamp is "2024-02-30"`,
		head + "45364.5,5\n":                  "not a Unix time",
		head + "2024-01-01 1:00 EST,5\n":      "line 2: the timestamp is",
		head + "01/02/2024,5\n":               `line 2: "01/02/2024" may have the day or the month first`,
		head + "1,5\n1,6\n":                   "lines 2 and 3 give two values",
		head + "0,5\n60,5\n120,5\n121,5":      "line 5 is 1s after line 4",
		head + "1,5\n2,5\n9000000,5\n":        "beyond the limit of 600000 intervals",
		head + "1,5\n2024-01-01,5\n":          "200 years apart",
	} {
		if _, err := (Options{}).Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
