package pushed

import (
	"context"
	_ "embed" // for the scripts
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/redact"
)

// The fields of the hash of pushed rules.
const (
	textField     = "text" // of the rules in force; absent while the nodes have their own
	sumField      = "sum"  // its SHA-256
	historyField  = "history"
	revisionField = "revision" // the SHA-256 of the history
	versionField  = "text:"    // and a sum: the text of a version in the history
)

// maxAttempts bounds how often a write is tried while others get in first.
const maxAttempts = 20

var (
	//go:embed write.lua
	writeSource string
	writeScript = redis.NewScript(writeSource)

	errContended = errors.New("others keep changing the rules")
)

// Store is the pushed rules of one fleet. Each of its calls has one key, so any kind of
// client will do.
type Store struct {
	client redis.UniversalClient
	key    string
}

// NewStore returns the store of the fleet with a prefix.
func NewStore(client redis.UniversalClient, prefix string) *Store {
	return &Store{client: client, key: prefix + ":1:_:rules"} // 1 is the format version
}

// Revision differs whenever the stored rules or their history do. The zero Revision is that
// of a Redis which has neither.
type Revision struct{ sum, history string }

// Revision is a cheap way to tell whether there is anything new to read.
func (s *Store) Revision(ctx context.Context) (Revision, error) {
	var fields struct {
		Sum     string `redis:"sum"`
		History string `redis:"revision"`
	}
	err := s.client.HMGet(ctx, s.key, sumField, revisionField).Scan(&fields)
	return Revision{fields.Sum, fields.History}, redact.Error(err)
}

// snapshot is the hash as it was read.
type snapshot struct {
	revision Revision
	history  History
	// unrecorded is a push that set only the text and its sum, as earlier releases do.
	unrecorded *Change
}

func (s *Store) read(ctx context.Context) (snapshot, error) {
	fields, err := s.client.HGetAll(ctx, s.key).Result()
	if err != nil {
		return snapshot{}, fmt.Errorf("reading the rules in Redis: %w", redact.Error(err))
	}
	return decode(fields), nil
}

// decode leaves out what is damaged, which nodes then put back.
func decode(fields map[string]string) snapshot {
	texts := map[string]string{} // by their sums
	for name, text := range fields {
		if name == textField || strings.HasPrefix(name, versionField) {
			texts[digest(text)] = text
		}
	}
	var recorded History
	if json.Unmarshal([]byte(fields[historyField]), &recorded) != nil {
		recorded = nil
	}
	var intact History
	for _, c := range recorded {
		if text, found := texts[c.Sum]; found || !c.HasRules() {
			c.Text = text
			intact = append(intact, c)
		}
	}
	stored := snapshot{revision: Revision{fields[sumField], fields[revisionField]}, history: intact.merge(nil)}
	if text, found := fields[textField]; found && digest(text) != recorded.Latest().Sum {
		stored.unrecorded = &Change{Action: Push, Sum: digest(text), Text: text}
	}
	return stored
}

// encode returns the fields that hold h.
func encode(h History) map[string]string {
	changes, _ := json.Marshal(h) // it has only strings and integers
	fields := map[string]string{historyField: string(changes), revisionField: digest(string(changes))}
	for _, c := range h {
		if c.HasRules() {
			fields[versionField+c.Sum] = c.Text // the latest too: an earlier release overwrites textField
		}
	}
	if latest := h.Latest(); latest.HasRules() {
		fields[textField], fields[sumField] = latest.Text, latest.Sum
	}
	return fields
}

// write stores h and returns its revision, or errContended if the stored one is not read.
func (s *Store) write(ctx context.Context, read Revision, h History) (Revision, error) {
	fields, args := encode(h), []any{read.sum, read.history}
	for name, value := range fields {
		args = append(args, name, value)
	}
	written, err := writeScript.Run(ctx, s.client, []string{s.key}, args...).Bool()
	if err != nil {
		return Revision{}, fmt.Errorf("storing the rules in Redis: %w", redact.Error(err))
	}
	if !written {
		return Revision{}, errContended
	}
	return Revision{fields[sumField], fields[revisionField]}, nil
}

// now prefers Redis's clock, so that changes made from different machines are in order.
func (s *Store) now(ctx context.Context) time.Time {
	if now, err := s.client.Time(ctx).Result(); err == nil {
		return now
	}
	return time.Now()
}

// complete returns the stored history, with the known changes that it lacks, and with an
// unrecorded push as the latest.
func (s *Store) complete(ctx context.Context, stored snapshot, known History) History {
	h := stored.history.merge(known)
	if push := stored.unrecorded; push != nil && push.Sum != h.Latest().Sum {
		return h.add(*push, s.now(ctx))
	}
	return h
}

// History returns the stored history. It writes nothing.
func (s *Store) History(ctx context.Context) (History, error) {
	stored, err := s.read(ctx)
	if err != nil {
		return nil, err
	}
	return s.complete(ctx, stored, nil), nil
}

// Sync merges the history that a node knows with the stored one, stores the result if it is
// new to Redis, and returns it with its revision. If only the storing fails, it returns the
// history with the error: the node may use that, but must not pass it to a later call.
func (s *Store) Sync(ctx context.Context, known History) (History, Revision, error) {
	for attempt := 1; ; attempt++ {
		stored, err := s.read(ctx)
		if err != nil {
			return nil, Revision{}, err
		}
		h := s.complete(ctx, stored, known)
		if slices.Equal(h, stored.history) {
			return h, stored.revision, nil
		}
		revision, err := s.write(ctx, stored.revision, h)
		if !errors.Is(err, errContended) || attempt == maxAttempts {
			return h, revision, err
		}
	}
}

// Apply makes the change that plan picks, in the name of by. It returns the change that is
// then in force, and whether that is new.
func (s *Store) Apply(ctx context.Context, plan Plan, by string) (latest Change, changed bool, err error) {
	var tried Change
	for range maxAttempts {
		stored, err := s.read(ctx)
		if err != nil {
			return Change{}, false, err
		}
		// The client sends a script again if its reply is lost, and the second run refuses.
		// To plan again then would roll back twice.
		if slices.Contains(stored.history, tried) {
			return tried, true, nil
		}
		h := s.complete(ctx, stored, nil)
		change, err := plan(h)
		switch {
		case errors.Is(err, errInForce):
			return h.Latest(), false, nil
		case err != nil:
			return Change{}, false, err
		}
		change.By = shorten(by, maxNameBytes)
		h = h.add(change, s.now(ctx))
		tried = h.Latest()
		if _, err := s.write(ctx, stored.revision, h); !errors.Is(err, errContended) {
			return tried, err == nil, err
		}
	}
	return Change{}, false, errContended
}

// Author returns who runs this process, as user@host.
func Author() string {
	name := strconv.Itoa(os.Getuid())
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname()
	return name + "@" + host
}
