package remote

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/allot/allot/local"
)

// This file is the arguments and replies of the record script, which lua/main.lua describes.

// The names of the numbers that a reply has only if they are not zero.
const (
	sayStatus = iota + 1
	sayRetry
	sayNow
	sayStamp
	sayOut
	sayPending
	sayClaimed
	sayWait
	sayQueueRoom
	sayKept
	sayTTL
	sayShare
	saySupply
	sayCredit
	saySold
	sayReturned
	saySince
	sayEpoch
	sayWanted
	sayTag
	sayUnreported
	sayWaiting
	sayDemand
	sayPortion
	sayDue
	sayHold
	sayText // the one that is followed by a text
)

var errBadReply = errors.New("the record script's reply is not in the expected form")

// encode returns the arguments for script.call, and the number of keys among them.
func encode(c *Command) (args []any, keys int) {
	args = make([]any, 3, 2*len(c.Steps)+6)
	for _, step := range c.Steps {
		args = append(args, step.Name)
		if q := &step.Request; q.Limit.Kind.IsSet() {
			args = append(args, membersKey(step.Name))
		} else if q.Hold != nil && q.Limit.Kind != local.HoldID {
			args = append(args, partsKey(step.Name))
		}
	}
	text := make(arguments, 0, 128)
	if r := &c.Receipt; r.Key != "" {
		args = append(args, r.Key)
		text = text.list(' ', int64(r.Lane), r.Seq, r.Life.Milliseconds())
	}
	keys = len(args) - 3
	args = append(args, string(text))

	var last *Step
	for _, step := range c.Steps {
		if last != nil && step.Request == last.Request && step.Date == last.Date {
			args = append(args, "")
		} else {
			args = append(args, string(text[:0].request(&step.Request, step.Date).flag("lasting", c.lasting(step))))
		}
		last = step
	}
	return args, keys
}

// arguments is the text of a request.
type arguments []byte

func (a arguments) list(separator byte, values ...int64) arguments {
	for i, value := range values {
		if i > 0 {
			a = append(a, separator)
		}
		a = strconv.AppendInt(a, value, 10)
	}
	return a
}

func (a arguments) number(name string, value int64) arguments {
	if value == 0 {
		return a
	}
	return strconv.AppendInt(append(append(append(a, ' '), name...), '='), value, 10)
}

// text adds an argument that holds no white space.
func (a arguments) text(name, value string) arguments {
	if value == "" {
		return a
	}
	return append(append(append(append(a, ' '), name...), ':'), value...)
}

func (a arguments) flag(name string, set bool) arguments {
	if !set {
		return a
	}
	return a.text(name, "1")
}

func (a arguments) deaths(deaths []local.Death) arguments {
	if len(deaths) > 0 {
		a = append(a, " deaths:"...)
	}
	for _, death := range deaths {
		a = append(append(a, death.Node...), '.')
		a = append(strconv.AppendInt(a, int64(death.At), 10), ',')
	}
	return a
}

// request adds q. A calendar's window is the one that holds date.
func (a arguments) request(q *local.Request, date local.Micros) arguments {
	l := q.Limit
	a = a.list(' ', int64(q.Op), int64(l.Kind), l.N, int64(l.Per), l.Burst, q.Cost).
		flag("refundable", q.Refundable).flag("tentative", q.Tentative).flag("tied", q.WithNext).flag("reports", q.NeedsReports).
		flag("seedable", q.Seedable).flag("secondhand", q.SecondHand).number("epoch", int64(l.Epoch)).text("member", q.Member).
		number("stamp", int64(q.Stamp)).number("taken", q.Taken).number("span", int64(q.BlockFor))
	switch l.Kind {
	case local.Calendar:
		start, end := l.Window(date)
		a = a.number("start", max(int64(start), 1)).number("finish", int64(end))
	case local.Quota:
		a = a.number("finish", int64(l.Until))
	default:
	}
	a = a.number("sold", q.Watermarks.Sold).number("returned", q.Watermarks.Returned).number("since", int64(q.Watermarks.Since))
	if c := q.Claim; c != nil {
		a = append(a.text("claim", c.Node), ',').list(',', c.Seq, c.Demand, c.Want)
	}
	if h := q.Hold; h != nil {
		a = append(append(a, " ticket:"...), h.Ticket...).
			number("span", int64(h.For)).number("life", int64(h.TokenLife)).text("answer", h.Answer).text("parts", h.Parts)
	}
	if v := q.Liveness; v != nil {
		a = a.number("alive", int64(v.AliveUntil)).deaths(v.Deaths)
	}
	if r := q.Lease; r != nil {
		a = append(a.text("lease", r.ID), ',').
			list(',', r.Seq, r.Spent, r.Held, r.Unit, r.Need, r.Want, r.Demand, r.Ration.Supply, r.Ration.Credit).number("life", int64(r.Life))
	}
	if w := q.Waiters; w != nil {
		a = append(a.text("waiter", w.ID).number("total", w.Total).number("ahead", int64(w.BookAhead)).
			number("patience", int64(w.Patience)).number("recheck", int64(w.Recheck)).number("queue", l.Queue), " runs:"...)
		for _, run := range w.Runs {
			a = append(a.list(':', run.Cost, run.Count), ',')
		}
	}
	if s := q.Split; s != nil {
		a = a.text("tags", s.Tags).number("wanted", int64(s.Wanted)).number("ending", int64(s.Epoch)).number("rest", int64(s.Rest)).
			number("used", s.Used).number("leased", s.Leased).number("stamp", int64(s.AsOf)).
			number("blocked", int64(s.Blocked)).number("drains", int64(s.DrainsIn))
	}
	return a
}

// decode gives each step its reply, or its error.
func decode(steps []*Step, values []any) {
	number := func(i int) (n int64) {
		if i < len(values) {
			n, _ = values[i].(int64)
		}
		return n
	}
	clock, next := local.Micros(number(0)), 1
	for i, step := range steps {
		step.Reply, step.Err = local.Reply{}, nil
		switch size := int(number(next)); {
		case size < 0 && i+size >= 0:
			step.Reply = steps[i+size].Reply
		case size >= 3 && next+size < len(values):
			step.Reply = local.Reply{Now: clock, Stamp: clock, Granted: number(next + 1), Left: number(next + 2), Reset: local.Micros(number(next + 3))}
			for pair := next + 4; pair < next+size; pair += 2 {
				if name := number(pair); name == sayText {
					step.Reply.Text, _ = values[pair+1].(string)
				} else {
					setField(&step.Reply, name, number(pair+1))
				}
			}
			next += size
		default:
			step.Err = errBadReply
			if text, ok := values[min(next, len(values)-1)].(string); ok {
				step.Err = replyError(text)
			}
		}
		next++
	}
}

func setField(r *local.Reply, name, n int64) {
	switch span := local.Micros(n); name {
	case sayStatus:
		r.Status = local.Status(n)
	case sayRetry:
		r.Retry = span
	case sayNow:
		r.Now += span
		r.Stamp += span
	case sayStamp:
		r.Stamp += span
	case sayOut:
		r.Out = n
	case sayPending:
		r.Pending = n
	case sayClaimed:
		r.Claimed = n
	case sayWait:
		r.Wait = span
	case sayQueueRoom:
		r.QueueRoom = n
	case sayUnreported:
		r.Unreported = true
	case sayWaiting:
		r.Waiting = n
	case sayDemand:
		r.Demand = n
	case sayPortion:
		r.Portion = n
	case sayDue:
		r.Due = span
	case sayHold:
		r.Hold = local.HoldState(n)
	case sayKept:
		r.Kept = n
	case sayTTL:
		r.TTL = span
	case sayShare:
		r.Share = n
	case saySupply:
		r.Ration.Supply = n
	case sayCredit:
		r.Ration.Credit = n
	case saySold:
		r.Watermarks.Sold = n
	case sayReturned:
		r.Watermarks.Returned = n
	case saySince:
		r.Watermarks.Since = span
	case sayEpoch:
		r.Layout.Epoch = span
	case sayWanted:
		r.Layout.Wanted = span
	case sayTag: // it is sent plus one, so that it is never zero
		r.Layout.Tags = strings.TrimPrefix(r.Layout.Tags+","+strconv.FormatInt(n-1, 10), ",")
	}
}

// decodeReceipt tells each step what a receipt knows of it: what it was granted and when, or
// that it never ran.
func decodeReceipt(steps []*Step, receipt string) {
	fields := strings.Fields(receipt)
	if len(fields) < 2 {
		failSteps(steps, unsent{errGivenUp})
		return
	}
	micros, _ := strconv.ParseInt(fields[1], 10, 64) // the script wrote it
	clock := local.Micros(micros)
	for _, step := range steps {
		step.Reply, step.Err = local.Reply{Now: clock, Stamp: clock, Granted: 1}, ErrReplyLost
	}
	for _, exception := range fields[2:] {
		var index int
		var granted int64
		var offset local.Micros
		if _, err := fmt.Sscanf(exception, "%d:%d:%d", &index, &granted, &offset); err == nil && index >= 1 && index <= len(steps) {
			steps[index-1].Reply.Granted, steps[index-1].Reply.Stamp = granted, clock+offset
		}
	}
}
