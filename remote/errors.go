package remote

import (
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	redaction "github.com/allot/allot/internal/redact"
)

// Errors, to be tested for with [errors.Is].
var (
	// ErrUnsent means that Redis has not run a request and never will, so it may be sent again.
	ErrUnsent = errors.New("the request was not sent")
	// ErrReplyLost means that Redis ran a request, as its receipt shows.
	ErrReplyLost = errors.New("the reply was lost")
	// ErrEvicts means that a server may delete any record to make room, even a quota's.
	ErrEvicts = errors.New("allot: Redis may evict keys, which resets their limits")
)

var (
	errGivenUp   = errors.New("the connection was given up")
	errPipeFull  = errors.New("too many calls are waiting for Redis")
	errWithdrawn = errors.New("the caller left")
	errReplaced  = errors.New("the client no longer uses this server")
	errOffDate   = replyError("ALLOTKEY the server's date keeps changing")
	errNoCluster = errors.New("the server is a node of a Redis Cluster, which needs a cluster client: " +
		"use redis.NewClusterClient, or a redis+cluster:// URL in the command")
)

// unsent is the cause of a request's not being run.
type unsent struct{ error }

func (u unsent) Unwrap() []error { return []error{u.error, ErrUnsent} }

// replyError is an error that a server sent.
type replyError string

func (r replyError) Error() string { return string(r) }

// RedisError implements [redis.Error].
func (replyError) RedisError() {}

func isReply(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

// OneKey reports whether err is a fault of one key or one script, on a server
// that otherwise works.
func OneKey(err error) bool {
	says := func(part string) bool { return strings.Contains(err.Error(), part) }
	return isReply(err) && !slices.ContainsFunc(serverFaults, says) && slices.ContainsFunc(keyFaults, says)
}

// An error raised inside a script is worded and wrapped differently by each
// version, so these may stand anywhere in its text.
var (
	serverFaults = []string{
		"READONLY", "OOM ", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "cluster is down",
		"NOPERM", "ACL failure", "user executing the script", "command called from",
	}
	keyFaults = []string{"ALLOTKEY", "WRONGTYPE", "INVALIDOBJ", "TRYAGAIN", "CROSSSLOT", "MOVED", "ASK ", "user_script"}
)

// refusesCommand reports whether a server, or a proxy before it, does not allow a command at all.
func refusesCommand(err error) bool {
	says := func(part string) bool { return strings.Contains(strings.ToLower(err.Error()), part) }
	return isReply(err) && !says("oom command") && slices.ContainsFunc([]string{"noperm", "unknown command", "unsupported", "not supported", "not allowed"}, says)
}

// misplaced reports whether a call did not run because its keys were not all where it went.
func misplaced(err error) bool {
	hasPrefix := func(prefix string) bool { return redis.HasErrorPrefix(err, prefix) }
	return err != nil && slices.ContainsFunc([]string{"TRYAGAIN", "CROSSSLOT", "MOVED ", "ASK "}, hasPrefix)
}

// neverRan reports whether the failure of a command shows that Redis did not run it.
func neverRan(err error) bool {
	failed, _ := errors.AsType[*net.OpError](err)
	return isReply(err) || errors.Is(err, errNoCluster) || failed != nil && failed.Op == "dial"
}

// explain turns an error of the client into one that a user can act on.
func (s *Store) explain(err error) error {
	switch hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET); {
	case hungUp && !s.answered.Load():
		return fmt.Errorf("%w: the server hangs up without a reply, as does a port that expects TLS, "+
			"or a proxy such as twemproxy that does not know HELLO; connect to Redis itself", err)
	case redis.HasErrorPrefix(err, "MOVED ") && s.cluster.Load() == nil:
		s.proof.Store(&proof{err: errNoCluster})
		return errNoCluster
	}
	return redact(err)
}

// redact keeps a password out of an error from the server.
func redact(err error) error { return redaction.Error(err) }
