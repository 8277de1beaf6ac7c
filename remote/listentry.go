package remote

import (
	"fmt"
	"strconv"
	"strings"
	"unique"

	"github.com/allot/allot/local"
)

// Class is a sort of entry in the fleet list. Each has a bound of its own.
type Class uint8

// The classes.
const (
	ClassBlock Class = iota + 1
	ClassLift        // a block that has been lifted, until it would have ended
	ClassSpent       // a quota or a calendar with nothing left
	ClassUsed        // one with something left
)

var classNames = [...]string{ClassBlock: "blocks", ClassLift: "lifts", ClassSpent: "spent", ClassUsed: "used"}

// Entry is one of the fleet list: a [local.Ban] or some [local.Sales].
type Entry struct {
	ID      string
	Class   Class
	Version int64        // of two entries with an ID the higher stands; zero means the next
	Ends    local.Micros // a span from now, if Version is zero
	Text    string       // numbers, with spaces between them
}

func (e Entry) value() string { return fmt.Sprintf("%d %d %d %s", e.Class, e.Version, e.Ends, e.Text) }

// parseEntry reads "id value". It returns the zero Entry for anything else.
func parseEntry(text string) Entry {
	fields := strings.SplitN(text, " ", 5)
	if len(fields) < 5 {
		return Entry{}
	}
	var n [3]int64
	readNumbers(fields[1:4], n[:])
	return Entry{fields[0], Class(n[0]), n[1], local.Micros(n[2]), fields[4]}
}

// readNumbers leaves zero for any field that is missing or is no number.
func readNumbers(fields []string, numbers []int64) {
	for i := range min(len(fields), len(numbers)) {
		numbers[i], _ = strconv.ParseInt(fields[i], 10, 64)
	}
}

// BanEntry returns the entry for a ban. Its ID is the subject, and its text "span kind n per burst
// until": the block's length, and the limit of the record that holds it too. A calendar's anchor
// follows, if it has one.
func BanEntry(b local.Ban) Entry {
	var l local.Limit
	if b.Limit != (unique.Handle[local.Limit]{}) {
		l = b.Limit.Value()
	}
	text := arguments(nil).list(' ', int64(b.For), int64(l.Kind), l.N, int64(l.Per), l.Burst, int64(l.Until))
	if l.Anchor != 0 {
		text = append(text, ' ').list(' ', int64(l.Anchor))
	}
	e := Entry{b.Subject, ClassBlock, int64(b.At), b.Ends, string(text)}
	if b.For == 0 {
		e.Class = ClassLift
	}
	if b.At == 0 {
		e.Ends = max(b.For, b.Ends)
	}
	return e
}

// Ban returns the ban in an entry, if it is one.
func (e Entry) Ban() (local.Ban, bool) {
	if e.Class != ClassBlock && e.Class != ClassLift {
		return local.Ban{}, false
	}
	var n [7]int64
	readNumbers(strings.Fields(e.Text), n[:])
	limit := local.Limit{Kind: local.Kind(n[1]), N: n[2], Per: local.Micros(n[3]), Burst: n[4], Until: local.Micros(n[5]), Anchor: local.Micros(n[6])}
	ban := local.Ban{Subject: strings.Clone(e.ID), At: local.Micros(e.Version), For: local.Micros(n[0]), Ends: e.Ends}
	if limit.Kind > 0 && limit.Kind < local.Unlimited {
		ban.Limit = unique.Make(limit)
	}
	return ban, true
}

// SalesID names the entry of a quota's record, or of a calendar's in the period of a date.
func (s Space) SalesID(record local.Target, date local.Micros) string {
	var period local.Micros
	if record.Limit.Kind == local.Calendar {
		period, _ = record.Limit.Window(date)
	}
	return s.salesID(record.Name, period)
}

// salesID takes the start of a calendar's period, or zero for a quota.
func (s Space) salesID(record string, period local.Micros) string {
	return record[len(s):] + ":" + strconv.FormatInt(int64(period), 10)
}

// SalesEntry returns the entry for some sales. Its text is "sold returned since". The first two
// only grow, so their sum is its version.
func (s Space) SalesEntry(sales local.Sales) Entry {
	var period local.Micros
	if sales.Kind == local.Calendar {
		period = sales.Since
	}
	text := arguments(nil).list(' ', sales.Sold, sales.Returned, int64(sales.Since))
	e := Entry{s.salesID(sales.Name, period), ClassUsed, max(sales.Sold+sales.Returned, 1), sales.Ends, string(text)}
	if sales.Spent {
		e.Class = ClassSpent
	}
	return e
}

// Sales returns the sales in an entry, if it is of usage.
func (s Space) Sales(e Entry) (local.Sales, bool) {
	cut := strings.LastIndexByte(e.ID, ':')
	if e.Class != ClassSpent && e.Class != ClassUsed || cut < 0 {
		return local.Sales{}, false
	}
	var n [3]int64
	readNumbers(strings.Fields(e.Text), n[:])
	sales := local.Sales{
		Name: string(s) + e.ID[:cut], Kind: local.Calendar, Ends: e.Ends, Spent: e.Class == ClassSpent,
		Watermarks: local.Watermarks{Sold: n[0], Returned: n[1], Since: local.Micros(n[2])},
	}
	if e.ID[cut:] == ":0" {
		sales.Kind = local.Quota
	}
	return sales, true
}
