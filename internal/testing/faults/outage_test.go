package faults

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/internal/testing/redistest"
)

const password = "correct-horse-battery"

// rig is a server, and a user's way to it.
type rig struct {
	*redistest.Server
	*cable
	t *testing.T
}

// occupy runs a command that keeps the server busy until it ends, or mend sends free.
func (r rig) occupy(symptom string, command []any, free ...any) (mend func()) {
	client := redis.NewClient(&redis.Options{Addr: r.Addr, ReadTimeout: time.Minute, MaxRetries: -1})
	other := r.Client(r.t)
	expect.NoError(r.t, other.Ping(ctx).Err())
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer client.Close()
		client.Do(ctx, command...) // it may well end in an error
	}()
	await(r.t, symptom, func() bool { return redis.HasErrorPrefix(other.Exists(ctx, "key").Err(), symptom) })
	return func() {
		if free != nil {
			expect.NoError(r.t, other.Do(ctx, free...).Err())
		}
		<-done
	}
}

// saveBallast writes a snapshot that is slow to load. That may itself stall the server.
func (r rig) saveBallast() {
	r.Do("config", "set", "rdbcompression", "no")
	r.Do("config", "set", "key-load-delay", 100_000)
	if r.Old() { // it answers only once in 2 MB
		r.Do("debug", "populate", 120, "ballast", 1<<20)
	} else {
		r.Do("config", "set", "loading-process-events-interval-bytes", 1024)
		r.Do("debug", "populate", 500, "ballast", 1024)
	}
	r.Do("save")
}

func (r rig) change(command []any, undo ...any) (mend func()) {
	r.Do(command...)
	return func() { r.Do(undo...) }
}

var outages = []struct {
	name  string
	named []string // the log and Ping say one of these
	begin func(rig) (mend func())
}{
	{"refused", []string{"refused", "EOF", "reset", "broken pipe"}, func(r rig) func() {
		r.Kill()
		return r.Restart
	}},
	{"black hole", []string{"no reply", "timeout"}, func(r rig) func() {
		r.swallow.Store(true)
		return func() { r.swallow.Store(false) }
	}},
	{"frozen", []string{"no reply", "timeout"}, func(r rig) func() {
		r.Freeze()
		return r.Thaw
	}},
	{"slow", []string{"no reply", "timeout"}, func(r rig) func() {
		r.delay.Store(int64(3 * time.Second))
		return func() { r.delay.Store(0) }
	}},
	{"demoted", []string{"READONLY"}, func(r rig) func() {
		host, port := redistest.Start(r.t, "--requirepass", "never-syncs").HostPort()
		return r.change([]any{"replicaof", host, port}, "replicaof", "no", "one")
	}},
	{"out of memory", []string{"OOM"}, func(r rig) func() {
		return r.change([]any{"config", "set", "maxmemory", 1}, "config", "set", "maxmemory", 0)
	}},
	{"too few replicas", []string{"NOREPLICAS"}, func(r rig) func() {
		if r.Old() {
			r.t.Skip("this version lets scripts write regardless")
		}
		return r.change([]any{"config", "set", "min-replicas-to-write", 1}, "config", "set", "min-replicas-to-write", 0)
	}},
	{"loading", []string{"LOADING"}, func(r rig) func() {
		reload := []any{"debug", "reload", "nosave"}
		if r.Old() { // it cannot be hurried
			return r.occupy("LOADING", reload)
		}
		return r.occupy("LOADING", reload, "config", "set", "key-load-delay", 0)
	}},
	{"busy", []string{"BUSY"}, func(r rig) func() {
		r.Do("config", "set", "lua-time-limit", 200)
		spin := "local stop = redis.call('TIME')[1] + 50 while redis.call('TIME')[1] + 0 < stop do end"
		return r.occupy("BUSY", []any{"eval", spin, 0}, "script", "kill")
	}},
	{"wrong password", []string{"WRONGPASS"}, func(r rig) func() {
		defer r.Do("client", "kill", "user", "app")
		return r.change([]any{"acl", "setuser", "app", "resetpass", ">other"}, "acl", "setuser", "app", ">"+password)
	}},
	{"no scripts", []string{"NOPERM"}, func(r rig) func() {
		return r.change([]any{"acl", "setuser", "app", "-@scripting"}, "acl", "setuser", "app", "+@all")
	}},
	{"no HSET, which heartbeats do without", []string{"can't run this command", "no permissions"}, func(r rig) func() {
		return r.change([]any{"acl", "setuser", "app", "-hset"}, "acl", "setuser", "app", "+@all")
	}},
}

func TestOutageFallsBackLogsOnceAndEnds(t *testing.T) {
	t.Parallel()
	for _, o := range outages {
		t.Run(o.name, func(t *testing.T) {
			slow(t)
			s := redistest.StartDebuggable(t, "--user", "app", "on", ">"+password, "~*", "&*", "+@all")
			r := rig{s, newCable(s.Addr), t}
			if o.name == "loading" {
				r.saveBallast()
			}
			client := redis.NewClient(&redis.Options{Addr: s.Addr, Dialer: r.dial, Username: "app", Password: password})
			n := newNode(t, client, allot.WithTimeout(time.Second))
			api := n.rule("api", allot.TokenBucket(10, year))
			awaitFleet(t, s, 1)
			wantTally(t, "before", ask(t, 4, "key", api), tally{4, 0})

			mend := o.begin(r)
			wantTally(t, "what was left", ask(t, 10, "key", api), tally{6, 10})
			pinged := n.Ping(ctx)
			for range 30 { // long enough for several probes
				wantTally(t, "during", ask(t, 1, freshKey(), api), tally{1, 1})
				time.Sleep(50 * ms)
			}
			n.log.wantLines(t, awayLine)
			if !errors.Is(pinged, allot.ErrUnavailable) {
				t.Fatalf("Ping: %v", pinged)
			}
			wantNamed(t, pinged.Error(), o.named...)
			if o.name != "wrong password" { // its connection may be cut before it is turned away
				wantNamed(t, n.log.String(), o.named...)
			}

			mended := time.Now()
			mend()
			await(t, "the end of the outage", func() bool {
				return ask(t, 1, freshKey(), api).fallback == 0
			})
			t.Logf("back after %v", time.Since(mended).Round(ms))
			await(t, "the log to say so", func() bool { return ask(t, 1, freshKey(), api).fallback == 0 && n.log.count(backLine) > 0 })
			wantTally(t, "after", ask(t, 12, "other", api), tally{10, 0})
			if n.log.count(awayLine) != 1 || n.log.count(backLine) != 1 {
				t.Error("the outage was logged more than once")
			}
			expect.NoError(t, n.Ping(ctx))
		})
	}
}

// wantNamed checks that text names one of the causes, and not the password.
func wantNamed(t *testing.T, text string, causes ...string) {
	t.Helper()
	if strings.Contains(text, password) {
		t.Errorf("the password is in %q", text)
	}
	for _, cause := range causes {
		if strings.Contains(text, cause) {
			return
		}
	}
	t.Errorf("%q names none of %q", text, causes)
}

func TestDamagedKeyAffectsOnlyItself(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	n := newNode(t, s.Client(t))
	api := n.rule("api", allot.TokenBucket(1000, year))
	awaitFleet(t, s, 1)
	s.Do("set", "allot:1:t:api:typed", "text")
	s.Do("hset", "allot:1:t:api:corrupt", "u", "text")

	damaged := []*load{startLoad(t, ms, []*allot.Rule{api}, allow("typed")), startLoad(t, ms, []*allot.Rule{api}, allow("corrupt"))}
	await(t, "the damaged keys to be hot", func() bool { return damaged[0].tally().allowed > 100 && damaged[1].tally().allowed > 100 })
	wantTally(t, "a sound key", ask(t, 1100, "sound", api), tally{1000, 0})
	for _, l := range damaged {
		if l.stop(); l.tally().fallback < l.tally().allowed || l.tally().allowed > 1000 {
			t.Errorf("a damaged key: %+v", l.tally())
		}
	}
	n.log.wantLines(t, "cannot use a key")
	for _, key := range []string{"typed", "corrupt"} {
		expect.NoError(t, api.Reset(ctx, key))
		await(t, "a reset key to work", func() bool { return ask(t, 1, key, api).fallback == 0 })
	}
}
