package statecache

import (
	"testing"
	"time"

	"github.com/allot/allot/local"
)

func TestTheLatestOfQuickSnapshotsIsKept(t *testing.T) {
	c, err := New(500)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	for hash := range uint64(100) {
		key := local.Key{Hash: hash + 1}
		for sent := range time.Duration(2) {
			c.put(key, &entry{Snapshot: local.Snapshot{Sent: sent + 1}}, time.Hour)
		}
		c.entries.Wait()
		if c.Get(key).Sent != 2 {
			t.Fatalf("key %d has the older snapshot", hash)
		}
	}
}
