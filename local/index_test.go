package local

import (
	"math/rand/v2"
	"testing"
	"unsafe"
)

func TestEntrySize(t *testing.T) {
	if size := unsafe.Sizeof(entry{}); size > 160 {
		t.Errorf("an entry takes %d bytes", size)
	}
}

func TestIndexAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var x index
	owes := map[Key]bool{}
	for range 5000 {
		key := Key{Group: random.Int32N(2), Hash: random.Uint64N(20), Check: random.Uint64N(5)}
		e := x.find(key)
		if owing, known := owes[key]; known != (e != nil) || owing != (x.debtor(key) != nil) {
			t.Fatalf("%v should be known: %t, and owe: %t", key, known, owing)
		}
		switch {
		case e == nil:
			x.add(key)
			owes[key] = false
		case random.IntN(3) == 0:
			x.remove(e)
			delete(owes, key)
		default:
			x.list(e)
			owes[key] = true
		}
	}

	// A few at a time, every debtor gets a turn, though half of them stay listed.
	for range len(x.owing)/7 + 1 {
		x.eachDebtor(7, func(e *entry) {
			if owes[e.key()] = false; e.hash%2 == 0 {
				x.unlist(e)
			}
		})
	}
	for e := range x.walk() {
		if owes[e.key()] {
			t.Errorf("%v had no turn", e.key())
		}
		x.remove(e)
		delete(owes, e.key())
	}
	if len(owes) > 0 || x.count > 0 || len(x.owing) > 0 {
		t.Errorf("a walk missed %d entries, and left %d, of which %d owe", len(owes), x.count, len(x.owing))
	}
}
