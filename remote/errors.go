package remote

import (
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

var errOffDate = errors.New("the server's date keeps changing")

// OneKey reports whether err is a fault of one key or one script, on a server
// that otherwise works.
func OneKey(err error) bool {
	var reply redis.Error
	if !errors.As(err, &reply) {
		return errors.Is(err, errOffDate)
	}
	says := func(part string) bool { return strings.Contains(err.Error(), part) }
	return !slices.ContainsFunc(serverFaults, says) && slices.ContainsFunc(keyFaults, says)
}

// An error raised inside a script is worded and wrapped differently by each
// version, so these may stand anywhere in its text.
var (
	serverFaults = []string{
		"READONLY", "OOM ", "MISCONF", "NOREPLICAS", "MASTERDOWN", "CLUSTERDOWN", "cluster is down",
		"NOPERM", "ACL failure", "user executing the script", "command called from",
	}
	keyFaults = []string{"ALLOTKEY", "WRONGTYPE", "INVALIDOBJ", "TRYAGAIN", "MOVED", "ASK ", "user_script"}
)

// moving reports whether a call did not run because its slot is between servers.
func moving(err error) bool {
	return err != nil &&
		(redis.HasErrorPrefix(err, "TRYAGAIN") || redis.HasErrorPrefix(err, "MOVED ") || redis.HasErrorPrefix(err, "ASK "))
}

// redact cuts off the arguments that a server quotes when it does not know a
// command. Those of AUTH and HELLO hold the password.
func redact(err error) error {
	if err == nil {
		return nil
	}
	if text, _, found := strings.Cut(err.Error(), ", with args beginning with"); found {
		return redacted(text)
	}
	return err
}

type redacted string

func (r redacted) Error() string { return string(r) }

// RedisError implements [redis.Error].
func (redacted) RedisError() {}
