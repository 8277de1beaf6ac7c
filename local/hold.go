package local

// A hold is tokens of several records, taken under the caller's id until they are committed,
// released or lapse. The records may be on different servers, so one more record, a Hold, decides
// for them all, as the coordinator of a two-phase commit does:
//
//  1. OpenHold gives one attempt the id. Others with that id wait for its answer.
//  2. The attempt takes its tokens. Each record notes them as a part: see parts.go.
//  3. GrantHold or RefuseHold stores its answer.
//  4. CommitHold, ReleaseHold or the end of its time ends the hold. Whichever is first stands.
//  5. Each part is then kept or refunded: by the node that ended the hold or, once the part is
//     due, by any node that meets it and sends a CheckHold.
//
// So a node may die between any two steps. If all the records are on one server, the first three
// steps are one: a TakeHold, which is tied to the takes before it.

const (
	// LongestHold is the most time for which tokens can be held.
	LongestHold = 30 * Day

	// HoldMemory is how long an id is remembered once its hold has ended.
	HoldMemory = Day

	// AttemptMemory is the same for an attempt that was refused or gave no answer.
	AttemptMemory = 5 * Second
)

// HoldState is how far a hold has got.
type HoldState uint8

// The states. The last three are final.
const (
	NoHold  HoldState = iota
	Opening           // an attempt is taking the tokens
	Refused           // it has not got them, and the id is free for another
	Held
	Committed
	Released
	Lapsed
)

// HoldArgs is the arguments of a request about a hold, or about one of its parts.
type HoldArgs struct {
	Ticket string // names the attempt or the part; it holds no white space
	For    Micros // how long the attempt or the hold may last, or how soon the part is due

	// A record stores these for the nodes, and does not read them. They hold no white space.
	Answer, Parts string
	// TokenLife is the longest that the tokens will count, if the hold is committed.
	TokenLife Micros
}

// HoldLimit is the Limit of every request to a [Hold].
var HoldLimit = &Limit{Kind: HoldID}

// Hold is what has become of one id, and the twin of remote/lua/modules/hold.lua. The zero Hold
// is an id that nobody has used.
type Hold struct {
	state         HoldState
	ticket        string // of its attempt
	answer, parts string
	ends          Micros // when the attempt or the hold does
	tokensUntil   Micros
	expires       Micros
}

// Apply answers q at the time now. The reply has the state that q left, and is Granted if that is
// the state of the sender's own attempt.
func (h *Hold) Apply(now Micros, q *Request) Reply {
	if now >= h.expires {
		*h = Hold{}
	}
	h.lapse(now, q.Op)
	h.run(now, q.Op, q.Hold)

	reply := Reply{Now: now, Stamp: now, Hold: h.state, Text: h.answer}
	if h.state != NoHold && h.ticket == q.Hold.Ticket {
		reply.Granted = 1
	}
	if h.state == Opening || h.state == Held {
		reply.TTL = max(h.ends-now, 0)
	}
	if q.Op == CommitHold || q.Op == ReleaseHold {
		reply.Text = h.parts
	}
	return reply
}

// lapse ends what is out of time. An attempt that is late may still answer, until another
// request has seen that it is.
func (h *Hold) lapse(now Micros, op Op) {
	switch {
	case now < h.ends:
	case h.state == Held:
		h.state = Lapsed
	case h.state == Opening && op != GrantHold && op != RefuseHold:
		*h = Hold{}
	}
}

func (h *Hold) run(now Micros, op Op, args *HoldArgs) {
	isFree := h.state == NoHold || h.state == Refused
	isOwnAttempt := h.state == Opening && h.ticket == args.Ticket
	switch {
	case op == OpenHold && isFree:
		*h = Hold{state: Opening, ticket: args.Ticket, ends: now + args.For, expires: now + args.For + AttemptMemory}
	case op == RefuseHold && isOwnAttempt:
		h.state, h.answer, h.expires = Refused, args.Answer, now+AttemptMemory
	case op == GrantHold && isOwnAttempt, op == TakeHold && isFree:
		h.state, h.ticket, h.answer, h.parts = Held, args.Ticket, args.Answer, args.Parts
		h.ends, h.tokensUntil, h.expires = now+args.For, now+args.TokenLife, now+args.For+HoldMemory
	case op == CommitHold && h.state == Held:
		// A part whose hold is forgotten is refunded, so this one stays until its parts are kept.
		h.state, h.expires = Committed, max(now+HoldMemory, h.tokensUntil)
	case op == CloseHold && h.state == Committed:
		h.parts, h.expires = "", min(h.expires, now+HoldMemory)
	case op == ReleaseHold && h.state == Held:
		h.state, h.expires = Released, now+HoldMemory
	case op == ReleaseHold && h.state == Opening: // its caller may have given up, with a GrantHold on its way
		*h = Hold{}
	}
}

// Expires is when the id is forgotten.
func (h *Hold) Expires() Micros { return h.expires }
