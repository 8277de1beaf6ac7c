package remote_test

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// storedRecord is a record as format 1 wrote it, and what it says.
type storedRecord struct {
	Kind, Key, Reads string
	Fields           map[string]string
	Members          map[string]float64 `json:",omitempty"`
}

func formatLimit(kind local.Kind) *local.Limit {
	l := limit(kind, 100, hour)
	switch kind {
	case local.Calendar:
		l.Per, l.Zone = local.CalendarDay, time.UTC
	case local.Quota:
		l.Until = epoch + hour
	default:
	}
	return l
}

func readRecord(t *testing.T, client *redis.Client, key string, l *local.Limit) string {
	r, _, err := remote.ApplyAt(t.Context(), client, key, &local.Request{Op: local.Peek, Limit: l, Cost: 1}, epoch+10*ms, epoch)
	expect.NoError(t, err)
	return fmt.Sprintf("left %d, out %d, reset %d, status %d, shards %q", r.Left, r.Out, r.Reset, r.Status, r.Layout.Tags)
}

// The file is never written again: every later version must find and read these records.
func TestFormat1Opens(t *testing.T) {
	text, err := os.ReadFile("testdata/format1.json")
	expect.NoError(t, err)
	var records []storedRecord
	expect.NoError(t, json.Unmarshal(text, &records))
	limits := map[string]*local.Limit{}
	for _, k := range kinds {
		limits[k.name] = formatLimit(k.kind)
	}
	eachServer(t, func(t *testing.T, client *redis.Client) {
		for _, r := range records {
			expect.NoError(t, client.HSet(t.Context(), r.Key, r.Fields).Err())
			for member, expiry := range r.Members {
				expect.NoError(t, client.ZAdd(t.Context(), r.Key+"+", redis.Z{Score: expiry, Member: member}).Err())
			}
			l := limits[r.Kind]
			if got := readRecord(t, client, remote.NewSpace("allot").Key("a:rule", l, "a key"), l); got != r.Reads {
				t.Errorf("%s: got %s, want %s", r.Kind, got, r.Reads)
			}
		}
	})
}
