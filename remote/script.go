package remote

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/local"
)

//go:embed lua
var files embed.FS

var (
	recordScript  = newScript("common", "record", "main")
	receiptScript = newScript("receipt")
	beatScript    = newScript("beat")
	probeScript   = newScript("probe")
	checkScript   = newScript("check")
	publishScript = newScript("publish")
	nodesScript   = newScript("nodes")
	listScript    = newScript("list")
	noticesScript = newScript("notices")
	demandScript  = newScript("demand")
	indexScript   = newScript("index")
	sweepScript   = newScript("common", "sweep")
)

// constants is the value of each name in capitals in the Lua files.
var constants = map[string]int64{
	"TAKE": int64(local.Take), "PEEK": int64(local.Peek), "CONFIRM": int64(local.Confirm), "DEQUEUE": int64(local.Dequeue),
	"RENEW": int64(local.Renew), "REPORT": int64(local.Report), "KEEP_SLOT": int64(local.KeepSlot),
	"CHARGE": int64(local.Charge), "OVERDRAW": int64(local.Overdraw), "REPAY": int64(local.Repay), "REFUND": int64(local.Refund),
	"UNBOOK": int64(local.Unbook), "BLOCK": int64(local.Block), "RESET": int64(local.Reset), "DIVIDE": int64(local.Divide),
	"OPEN_SHARD": int64(local.OpenShard), "CLOSE_SHARD": int64(local.CloseShard), "MERGE": int64(local.Merge),
	"UNBLOCK": int64(local.Unblock), "SEED": int64(local.Seed),
	"KEEP_PART": int64(local.KeepPart), "DEFER_PART": int64(local.DeferPart), "LIST_PARTS": int64(local.ListParts),
	"OPEN_HOLD": int64(local.OpenHold), "GRANT_HOLD": int64(local.GrantHold), "REFUSE_HOLD": int64(local.RefuseHold),
	"COMMIT_HOLD": int64(local.CommitHold), "RELEASE_HOLD": int64(local.ReleaseHold), "CLOSE_HOLD": int64(local.CloseHold), "TAKE_HOLD": int64(local.TakeHold),

	"NO_HOLD": int64(local.NoHold), "OPENING": int64(local.Opening), "REFUSED": int64(local.Refused), "HELD": int64(local.Held),
	"COMMITTED": int64(local.Committed), "RELEASED": int64(local.Released), "LAPSED": int64(local.Lapsed), "HOLD_ID": int64(local.HoldID),
	"HOLD_MEMORY": int64(local.HoldMemory), "ATTEMPT_MEMORY": int64(local.AttemptMemory), "PARTS_AT_ONCE": local.PartsAtOnce,

	"OPEN": int64(local.Open), "BLOCKED": int64(local.Blocked), "ENDED": int64(local.Ended), "UNAVAILABLE": int64(local.Unavailable),
	"MOVED": int64(local.Moved), "STALE": int64(local.Stale), "EXPIRED": int64(local.Expired), "OFF_DATE": int64(local.OffDate),
	"UNSEEDED": int64(local.Unseeded), "AWAITS_SEED": int64(local.AwaitsSeed), "SEEDED": int64(local.Seeded),

	"LEAKY_BUCKET": int64(local.LeakyBucket), "FIXED_WINDOW": int64(local.FixedWindow), "CALENDAR": int64(local.Calendar),
	"QUOTA": int64(local.Quota), "SLIDING_WINDOW": int64(local.SlidingWindow), "DISTINCT": int64(local.Distinct),
	"APPROX_DISTINCT": int64(local.ApproxDistinct), "CONCURRENCY": int64(local.Concurrency),

	"CENTURY": int64(local.Century), "MAX_TOKENS": local.MaxTokens, "MAX_USAGE": local.MaxUsage,
	"LEASE_LIFE": int64(local.LeaseLife), "EXPIRED_LIFE": int64(local.ExpiredLife), "FLOW_WRAP": local.FlowWrap,
	"LONGEST_LIFE": int64(local.LongestLife), "UNREPORTED_PERCENT": local.UnreportedPercent, "RESERVE_REQUESTS": local.ReserveRequests,
	"FREE_PER_LEASED": local.FreePerLeased, "LOG_MESSAGES": logMessages, "LOG_LIFE_MS": logLife.Milliseconds(),
	"QUOTA_GRACE": int64(local.QuotaGrace), "RESTORE_TIME": int64(local.RestoreTime), "RUN_GAP": int64(local.RunGap),
	"LOG_ENTRIES": local.LogEntries, "LOG_SLICES": local.LogSlices, "MAX_LOWS": local.MaxLows,
	"PENDING_LIFE": int64(local.PendingLife), "WAITER_GRACE": int64(local.WaiterGrace), "CLAIM_LIFE": int64(local.ClaimLife), "MAX_WAIT_LIST": local.MaxWaitList,
	"PORTION_LIFE": int64(local.PortionLife), "MAX_CLAIMS": local.MaxClaims, "WHOLE_SHARE": local.WholeShare,
	"HOME_MEMORY": int64(local.HomeMemory), "SHARD_MEMORY": int64(local.ShardMemory),
	"NODE_LIFE": int64(NodeLife), "FLEET_MEMORY": int64(fleetMemory),
	"SLOT_LIFE": int64(local.SlotLife), "LONG_SLOT_LIFE": int64(local.LongSlotLife), "NODE_NAME_LENGTH": local.NodeNameLength,
	"PROLONGED_PAUSE": int64(prolongedPause), "MAX_BLOCKS": local.MaxBlocks, "LIST_SWEEP": listSweep,
	"LIST_BLOCK": int64(ClassBlock), "LIST_LIFT": int64(ClassLift), "NOTICE_LISTED": int64(Listed),
	"MAX_DEATHS": MaxDeaths, "SLOT_HOLDER": int64(SlotHolder), "OUTSIDER": int64(Outsider),
	"SWEEP_BATCH": sweepBatch, "SWEEP_CLAIM": int64(sweepClaim),

	"SAY_STATUS": sayStatus, "SAY_RETRY": sayRetry, "SAY_NOW": sayNow, "SAY_STAMP": sayStamp, "SAY_OUT": sayOut,
	"SAY_PENDING": sayPending, "SAY_CLAIMED": sayClaimed, "SAY_WAIT": sayWait, "SAY_QUEUE_ROOM": sayQueueRoom,
	"SAY_KEPT": sayKept, "SAY_TTL": sayTTL, "SAY_SHARE": sayShare, "SAY_SUPPLY": saySupply, "SAY_CREDIT": sayCredit,
	"SAY_SOLD": saySold, "SAY_RETURNED": sayReturned, "SAY_SINCE": saySince, "SAY_DEMAND": sayDemand, "SAY_PORTION": sayPortion,
	"SAY_EPOCH": sayEpoch, "SAY_WANTED": sayWanted, "SAY_TAG": sayTag, "SAY_UNREPORTED": sayUnreported, "SAY_WAITING": sayWaiting,
	"SAY_DUE": sayDue, "SAY_HOLD": sayHold, "SAY_TEXT": sayText,
}

var capitals = regexp.MustCompile(`\b[A-Z][A-Z_]+\b`)

type script struct{ source, hash string }

// readLua returns a file's code, without the comments.
func readLua(file string) string {
	text, err := files.ReadFile(file)
	if err != nil {
		panic(err) // the names are constants
	}
	var code strings.Builder
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "--")
		code.WriteString(strings.TrimSpace(line) + "\n")
	}
	return code.String()
}

// bundleModules returns the Lua that loads the module called name: see use in lua/common.lua.
func bundleModules() string {
	var branches []string
	modules, _ := fs.Glob(files, "lua/modules/*.lua") // the pattern is sound
	for _, file := range modules {
		name := strings.TrimSuffix(path.Base(file), ".lua")
		branches = append(branches, fmt.Sprintf("if name == '%s' then loaded[name] = (function()\n%send)()\n", name, readLua(file)))
	}
	return strings.Join(branches, "else") + "end"
}

// newScript joins Lua files, and fills in their modules and constants.
func newScript(names ...string) *script {
	var joined string
	for _, name := range names {
		joined += strings.Replace(readLua("lua/"+name+".lua"), "MODULES", bundleModules(), 1)
	}
	source := capitals.ReplaceAllStringFunc(joined, func(name string) string {
		if value, known := constants[name]; known {
			return strconv.FormatInt(value, 10)
		}
		return name
	})
	return &script{source, redis.NewScript(source).Hash()}
}

// scriptCall is a call that go-redis sends only once. Left to itself, it
// sends a command again when the reply is lost, and the script runs twice.
type scriptCall struct {
	*redis.Cmd
	script *script // nil for a plain command among script calls
}

// NoRetry implements [redis.Cmder].
func (*scriptCall) NoRetry() bool { return true }

// call returns a call by the script's hash. args has room for three more at its start, and
// then holds so many keys and the other arguments.
func (s *script) call(ctx context.Context, keys int, args []any) *scriptCall {
	args[0], args[1], args[2] = "evalsha", s.hash, keys
	cmd := redis.NewCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	return &scriptCall{cmd, s}
}

func (s *script) callWith(ctx context.Context, keys []string, args ...any) *scriptCall {
	all := make([]any, 3, 3+len(keys)+len(args))
	for _, key := range keys {
		all = append(all, key)
	}
	return s.call(ctx, len(keys), append(all, args...))
}

// bit is a flag as a script's argument.
func bit(set bool) int {
	if set {
		return 1
	}
	return 0
}

// run calls a script by itself.
func (s *Store) run(ctx context.Context, sc *script, keys []string, args ...any) *redis.Cmd {
	call := sc.callWith(ctx, keys, args...)
	s.pipeline(ctx, call)
	return call.Cmd
}

// pipeline runs calls in one round trip. Those whose script the server does not know are
// sent again with its source.
func (s *Store) pipeline(ctx context.Context, calls ...*scriptCall) {
	s.send(ctx, calls)
	var unknown []*scriptCall
	for _, call := range calls {
		if err := call.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			call.Args()[0], call.Args()[1] = "eval", call.script.source
			call.SetErr(nil)
			unknown = append(unknown, call)
		}
	}
	if unknown != nil {
		s.send(ctx, unknown)
	}
}

func (s *Store) send(ctx context.Context, calls []*scriptCall) {
	pipe := s.client.Pipeline()
	for _, call := range calls {
		_ = pipe.Process(ctx, call) // it only queues
	}
	_, failure := pipe.Exec(ctx)
	for _, call := range calls {
		switch {
		case call.Err() != nil:
			call.SetErr(s.explain(call.Err()))
		case call.Val() == nil: // the pipeline failed before it reached this call
			call.SetErr(s.explain(failure))
		case !s.answered.Load():
			s.answered.Store(true)
		}
	}
}
