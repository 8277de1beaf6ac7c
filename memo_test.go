package allot

import (
	"testing"
	"time"

	"github.com/allot/allot/local"
)

func TestTheMemoKeepsTheLatestOfQuickNotes(t *testing.T) {
	m, err := newMemo(1000)
	if err != nil {
		t.Fatal(err)
	}
	defer m.close()
	for key := range uint64(100) {
		id := local.Key{Hash: key + 1}
		for sent := range time.Duration(2) {
			m.put(id, &note{Word: local.Word{Sent: sent + 1}}, time.Hour)
		}
		if m.cache.Wait(); m.get(id).Sent != 2 {
			t.Fatalf("key %d has the older note", key)
		}
	}
}
