package redistest

import (
	"bufio"
	"context"
	_ "embed"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/redis/go-redis/v9"
)

//go:embed lua54.lua
var lua54Driver string

// Lua54 returns a client of a new server whose scripts run in the lua5.4 interpreter, as they
// do in Dragonfly and Garnet. Integers wrap around there, and a float is sent as a double.
func Lua54(tb testing.TB) *redis.Client {
	tb.Helper()
	if _, err := exec.LookPath("lua5.4"); err != nil {
		if os.Getenv(requireEnv) != "" {
			tb.Fatal(err)
		}
		tb.Skip(err)
	}
	server, process := Start(tb), exec.Command("lua5.4", "-e", "\n"+lua54Driver) // it must not look like a flag
	process.Stderr = os.Stderr
	in, inErr := process.StdinPipe()
	out, outErr := process.StdoutPipe()
	if err := errors.Join(inErr, outErr, process.Start()); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		_ = in.Close()
		_ = process.Wait() // it ends with its input
	})
	l := &interpreter{server: server.Client(tb), in: in, out: bufio.NewReader(out), known: map[string]bool{}}
	l.receive()
	client := server.Client(tb)
	client.AddHook(l)
	return client
}

// interpreter is a hook that takes over a client's scripts.
type interpreter struct {
	server *redis.Client

	mu    sync.Mutex
	in    io.Writer
	out   *bufio.Reader
	known map[string]bool // by hash
}

type replyError string

func (r replyError) Error() string { return string(r) }
func (replyError) RedisError()     {}

func (*interpreter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (l *interpreter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if !strings.HasPrefix(cmd.Name(), "eval") {
			return next(ctx, cmd)
		}
		switch reply := l.eval(ctx, cmd.Args()).(type) {
		case error:
			cmd.SetErr(reply)
		default:
			cmd.(interface{ SetVal(any) }).SetVal(reply)
		}
		return cmd.Err()
	}
}

func (l *interpreter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	one := l.ProcessHook(func(ctx context.Context, cmd redis.Cmder) error { return next(ctx, []redis.Cmder{cmd}) })
	return func(ctx context.Context, cmds []redis.Cmder) (err error) {
		for _, cmd := range cmds {
			err = errors.Join(err, one(ctx, cmd))
		}
		return err
	}
}

// eval runs the arguments of EVAL or EVALSHA.
func (l *interpreter) eval(ctx context.Context, args []any) any {
	l.mu.Lock()
	defer l.mu.Unlock()
	texts := make([]any, len(args))
	for i, arg := range args {
		texts[i] = fmt.Sprint(arg)
	}
	hash, source := texts[1].(string), ""
	if args[0] == "eval" {
		hash, source = redis.NewScript(hash).Hash(), hash
		l.known[hash] = true
	} else if !l.known[hash] {
		return replyError("NOSCRIPT No matching script")
	}
	keys := 3 + args[2].(int)
	fmt.Fprintf(l.in, "{hash=%s, source=%s, keys=%s, args=%s}\n", toLua(hash), toLua(source), toLua(texts[3:keys]), toLua(texts[keys:]))
	for {
		kind, value := l.receive()
		if kind == "reply" {
			return value
		}
		reply, err := l.server.Do(ctx, value.([]any)...).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			reply = err
		}
		fmt.Fprintln(l.in, toLua(reply))
	}
}

func (l *interpreter) receive() (kind string, value any) {
	line, err := l.out.ReadString('\n')
	if err != nil {
		return "reply", err
	}
	words := strings.Fields(line)
	value, _ = fromLua(words[1:])
	return words[0], value
}

func fromLua(words []string) (value any, rest []string) {
	kind, text, rest := words[0], words[1], words[2:]
	number, _ := strconv.ParseInt(text, 10, 64)
	bytes, _ := hex.DecodeString(text[1:])
	switch kind {
	case "i":
		return number, rest
	case "f":
		double, _ := strconv.ParseFloat(text, 64)
		return double, rest
	case "s":
		return string(bytes), rest
	case "e":
		return replyError(bytes), rest
	}
	list := make([]any, number)
	for i := range list {
		list[i], rest = fromLua(rest)
	}
	return list, rest
}

// toLua writes a reply as a script sees it, in the terms of RESP2.
func toLua(value any) string {
	var parts []string
	switch v := value.(type) {
	case nil:
		return "false"
	case int64:
		return strconv.FormatInt(v, 10)
	case float64:
		return toLua(strconv.FormatFloat(v, 'f', -1, 64))
	case error:
		return "{err=" + toLua(v.Error()) + "}"
	case string:
		for _, b := range []byte(v) {
			parts = append(parts, fmt.Sprintf(`\x%02x`, b))
		}
		return `"` + strings.Join(parts, "") + `"`
	case map[any]any:
		for field, element := range v {
			parts = append(parts, toLua(field), toLua(element))
		}
	case []any:
		for _, element := range v {
			if pair, nested := element.([]any); nested { // a member with its score
				parts = append(parts, toLua(pair[0]), toLua(pair[1]))
			} else {
				parts = append(parts, toLua(element))
			}
		}
	}
	return "{" + strings.Join(parts, ",") + "}"
}
