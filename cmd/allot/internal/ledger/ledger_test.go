package ledger_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/cmd/allot/internal/ledger"
	"github.com/allot/allot/cmd/allot/internal/workload"
)

func TestAnswersShowInEveryMappingAndOutliveThem(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ledger")
	parent, err := ledger.Create(path, ledger.New([]workload.Arrival{{At: 1, Cost: 1}, {At: 5, Key: 3, Cost: 7}}).Entries)
	if err != nil {
		t.Fatal(err)
	}
	child, err := ledger.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	child.Entries[1].Answer(10, 20, ledger.Admitted|ledger.FromRedis)
	child.Traffic.Commands.Add(4)

	got := parent.Copy()
	for _, file := range []*ledger.File{parent, child} {
		if err := file.Close(); err != nil {
			t.Fatal(err)
		}
	}
	want := ledger.Entry{Due: 5, Key: 3, Cost: 7}
	want.Answer(10, 20, ledger.Admitted|ledger.FromRedis)
	if got.Entries[0].Outcome() != ledger.Unanswered || got.Entries[1] != want || got.Traffic.Commands.Load() != 4 {
		t.Errorf("got %+v and %d commands", got.Entries, got.Traffic.Commands.Load())
	}
}

func TestOpenRefusesOtherFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "other")
	if err := os.WriteFile(path, []byte("short"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := ledger.Open(path); err == nil || !strings.Contains(err.Error(), "not a ledger") {
		t.Errorf("got %v", err)
	}
}
