package remote

import (
	"context"
	"embed"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

//go:embed lua/*.lua
var files embed.FS

type script struct{ source, hash string }

// newScript joins Lua files. Their comments are not sent to Redis, but the
// lines stay where they are.
func newScript(names ...string) *script { return compile(join(names...)) }

func compile(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

func join(names ...string) string {
	var source strings.Builder
	for _, name := range names {
		text, err := files.ReadFile("lua/" + name + ".lua")
		if err != nil {
			panic(err) // the names are constants
		}
		for line := range strings.Lines(string(text)) {
			if line = strings.TrimLeft(line, " "); strings.HasPrefix(line, "--") {
				line = "\n"
			}
			source.WriteString(line)
		}
	}
	return source.String()
}

func general(engine string) string { return join("common", engine, "escrow", "split", "record") }

func recordScript(engine string) *script { return compile(join("grant") + general(engine)) }

var (
	bucketScript  = compile(join("grant") + "local function general(KEYS, ARGV) " + general("bucket") + "end\n" + join("quick"))
	counterScript = recordScript("counter")
	logScript     = recordScript("log")
	setScript     = recordScript("set")
	sketchScript  = recordScript("sketch")
	beatScript    = newScript("beat")
	checkScript   = newScript("check")
)

func scriptFor(k local.Kind) *script {
	switch {
	case k.IsBucket():
		return bucketScript
	case k.IsCounter():
		return counterScript
	case k == local.SlidingWindow:
		return logScript
	case k == local.ApproxDistinct:
		return sketchScript
	}
	return setScript
}

// command is a script call that go-redis sends only once. Left to itself, it
// sends a command again when the reply is lost, and the script runs twice.
type command struct{ *redis.IntSliceCmd }

// NoRetry implements [redis.Cmder].
func (command) NoRetry() bool { return true }

// call returns the start of a call to s: by its hash or, if the server does not
// know that, with its source.
func (s *script) call(withSource bool, keys int) []any {
	args := make([]any, 0, 12)
	if withSource {
		return append(args, "eval", s.source, keys)
	}
	return append(args, "evalsha", s.hash, keys)
}

func newCommand(ctx context.Context, args []any) command {
	cmd := redis.NewIntSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return command{cmd}
}

// encode lays a request out as lua/common.lua and lua/record.lua describe. A
// calendar window is the one that holds date.
func encode(key string, q *local.Request, date local.Micros, withSource bool) []any {
	l := q.Limit
	var args []any
	if s := scriptFor(l.Kind); l.Kind.IsSet() {
		args = append(s.call(withSource, 2), key, membersKey(key))
	} else {
		args = append(s.call(withSource, 1), key)
	}
	args = appendHead(args, q)
	required := len(args)

	switch {
	case l.Kind.IsSet():
		args = append(args, q.Member)
	case l.Kind == local.Calendar:
		start, end := l.Window(date)
		args = append(args, int64(start), int64(end), zero, zero, zero)
	case l.Kind.IsCounter():
		args = append(args, zero, int64(l.Until), q.Marks.Sold, q.Marks.Returned, int64(q.Marks.Since))
	}

	switch r := &q.Lease; q.Op {
	case local.Take, local.Peek:
		args = append(args, q.Count)
		if q.Patience > 0 {
			args = append(args, int64(q.Patience), l.Queue)
		}
	case local.Hold:
		args = append(args, r.ID)
	case local.Renew:
		args = appendRenewal(args, r)
	case local.Divide:
		args = append(args, int64(q.Patience), q.Member)
	case local.Begin, local.End:
		args = append(args, int64(q.Stamp), q.Count, int64(q.Patience))
	case local.Merge:
		args = append(args, int64(q.Stamp), q.Count, r.Seq)
	case local.Block:
		args = append(args, int64(q.Patience))
	default:
		args = append(args, int64(q.Stamp))
	}
	for len(args) > required && args[len(args)-1] == zero {
		args = args[:len(args)-1]
	}
	return args
}

const zero int64 = 0

func appendHead(args []any, q *local.Request) []any {
	l := q.Limit
	if l.Epoch == 0 {
		args = append(args, int64(q.Op))
	} else {
		args = append(args, fmt.Sprintf("%d %d", q.Op, l.Epoch))
	}
	return append(args, l.N, int64(l.Per), l.Burst, q.Cost)
}

func appendRenewal(args []any, r *local.Renewal) []any {
	return append(args, r.ID, r.Seq, r.Held, r.Back, r.Unit, r.Need, r.Want, r.Demand)
}

func decode(values []int64) (local.Reply, error) {
	var v [17]int64
	if len(values) == 0 {
		return local.Reply{}, fmt.Errorf("a script replied with %d numbers", len(values))
	}
	var tags []string
	for _, tag := range values[copy(v[:], values):] {
		tags = append(tags, strconv.FormatInt(tag-1, 10))
	}
	return local.Reply{
		Now: local.Micros(v[0]), Granted: v[1], Left: v[2], Reset: local.Micros(v[3]), Retry: local.Micros(v[4]),
		Status: local.Status(v[5]), Out: v[6], Wait: local.Micros(v[7]), Stamp: local.Micros(v[8]),
		Marks: local.Marks{Sold: v[9], Returned: v[10], Since: local.Micros(v[14])},
		Kept:  v[11], TTL: local.Micros(v[12]), Share: v[13],
		Layout: local.Layout{Epoch: local.Micros(v[15]), Wanted: local.Micros(v[16]), Tags: strings.Join(tags, ",")},
	}, nil
}
