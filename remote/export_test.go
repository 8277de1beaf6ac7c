package remote

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

// prelude runs a script with TIME taken from its last argument. PEXPIRE does
// nothing; the span it gave each key leads the reply, or 0 if it gave none.
const prelude = `
local given, real, spans, spread = ARGV, redis, {}, table.unpack or unpack
local ARGV = {spread(given, 1, #given - 1)}
local redis = {call = function(command, ...)
  if command == 'TIME' then
    return {string.sub(given[#given], 1, -7), string.match(string.sub(given[#given], -6), '^0*(%%d+)$')}
  elseif command == 'PEXPIRE' then
    local key, span = ...
    spans[key] = assert(string.match(span, '^[1-9]%%d*$'), 'a span that Redis would refuse') + 0
    return 1
  end
  return real.call(command, ...)
end, pcall = real.pcall}
local reply = (function() %s end)()
return {spans[KEYS[1]] or 0, spans[KEYS[#KEYS]] or 0, spread(reply)}`

var timedRecord, timedBeat = timed(recordScript), timed(beatScript)

func timed(s *script) *redis.Script { return redis.NewScript(fmt.Sprintf(prelude, s.source)) }

// ApplyAt runs q's script as if Redis's clock read now and the sender's read
// date. It returns the TTL that the script would have set, or zero.
func ApplyAt(ctx context.Context, client redis.Scripter, key string, q *local.Request, now, date local.Micros) (local.Reply, local.Micros, error) {
	steps := []*Step{{Name: key, Request: *q, Date: date}}
	args, count := encode(&Command{Steps: steps})
	keys := []string{key, fmt.Sprint(args[2+count])}[:count]
	v, err := timedRecord.Run(ctx, client, keys, append(args[3+count:], int64(now))...).Slice()
	if err != nil {
		return local.Reply{}, 0, err
	}
	if v[0] != v[1] && q.Hold == nil {
		return local.Reply{}, 0, fmt.Errorf("the record lives %d ms and its members %d ms", v[0], v[1])
	}
	decode(steps, v[2:])
	return steps[0].Reply, local.Micros(v[0].(int64)) * local.Millisecond, steps[0].Err
}

// BeatAt runs the heartbeat script as if Redis's clock read now.
func BeatAt(ctx context.Context, client redis.Scripter, key, node string, last, now local.Micros, role Role) (Beat, error) {
	v, err := timedBeat.Run(ctx, client, []string{key}, node, int64(last), int64(role), 0, "", 0, int64(now)).Slice()
	if err != nil {
		return Beat{}, err
	}
	return decodeBeat(v[2:])
}

var (
	MembersKey = membersKey
	PartsKey   = partsKey
	SlotOf     = slotOf
)

// Pipe is a pipe.
type Pipe struct{ *pipe }

// NewPipe starts one for which a round trip of 25 ms is slow.
func NewPipe(exec func([]*Call)) Pipe {
	var p *pipe
	p = newPipe(func(lane int, batch []*Call) {
		began := time.Now()
		exec(batch)
		p.timed(lane, time.Since(began))
		for _, c := range batch {
			c.Done(c)
		}
	}, func() {}, 25*time.Millisecond, 100*time.Millisecond)
	return Pipe{p}
}

func (p Pipe) Send(c *Call) error { return p.send(c) }

func (p Pipe) Close(cause error) { p.close(cause) }

const MaxBatch, MaxQueue = maxBatch, maxQueue

// Queue is a pipe's queue.
type Queue struct{ *queue }

func NewQueue(timeout time.Duration) Queue { return Queue{&queue{timeout: timeout}} }

func (q Queue) Add(c *Call) bool { return q.add(c, maxBatch) }

// Drain returns all the calls, in the order in which they would leave.
func (q Queue) Drain() (calls []*Call) {
	for q.size > 0 {
		batch, _ := q.take(nil, maxBatch)
		calls = append(calls, batch...)
	}
	return calls
}
