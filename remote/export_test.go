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
local given, real, spans = ARGV, redis, {}
local ARGV = {unpack(given, 1, #given - 1)}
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
return {spans[KEYS[1]] or 0, spans[KEYS[#KEYS]] or 0, unpack(reply)}`

var timed = map[*script]*redis.Script{}

func init() {
	for _, s := range []*script{bucketScript, counterScript, logScript, setScript, sketchScript, beatScript} {
		timed[s] = redis.NewScript(fmt.Sprintf(prelude, s.source))
	}
}

// ApplyAt runs q's script as if Redis's clock read now and the sender's read
// date. It returns the TTL that the script would have set, or zero.
func ApplyAt(ctx context.Context, client redis.Scripter, key string, q *local.Request, now, date local.Micros) (local.Reply, local.Micros, error) {
	args, keys := encode(key, q, date, false)[3:], []string{key}
	if q.Limit.Kind.IsSet() {
		keys = append(keys, membersKey(key))
	}
	v, err := timed[scriptFor(q.Limit.Kind)].Run(ctx, client, keys, append(args[len(keys):], int64(now))...).Int64Slice()
	if err != nil {
		return local.Reply{}, 0, err
	}
	if v[0] != v[1] {
		return local.Reply{}, 0, fmt.Errorf("the record lives %d ms and its members %d ms", v[0], v[1])
	}
	reply, err := decode(v[2:])
	return reply, local.Micros(v[0]) * local.Millisecond, err
}

// BeatAt runs the heartbeat script as if Redis's clock read now.
func BeatAt(ctx context.Context, client redis.Scripter, key, node string, last, now local.Micros) (Beat, error) {
	v, err := timed[beatScript].Run(ctx, client, []string{key}, node, int64(last), int64(now)).Int64Slice()
	if err != nil {
		return Beat{}, err
	}
	return Beat{Now: local.Micros(v[2]), Nodes: v[3], Restoring: local.Micros(v[4])}, nil
}

var (
	MembersKey = membersKey
	SlotOf     = slotOf
)

// Probe finds out at once whether calls may be grouped.
func (s *Store) Probe(ctx context.Context) bool {
	s.grouping.probed.Store(time.Now().Unix())
	s.grouping.works.Store(s.probe(ctx))
	return s.grouping.works.Load()
}
