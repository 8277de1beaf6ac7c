package ledger

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"github.com/edsrzf/mmap-go"
)

// A file holds one Traffic and then the entries, as they lie in memory. Only
// the program that wrote it can read it.
const (
	trafficSize = int(unsafe.Sizeof(Traffic{}))
	entrySize   = int(unsafe.Sizeof(Entry{}))
)

// File is a ledger in a mapped file. Every process that has it open sees each
// store at once, with no system call.
type File struct {
	Ledger
	memory mmap.MMap
}

// Create writes entries to a new file and opens it.
func Create(path string, entries []Entry) (*File, error) {
	// Writing every byte now makes a full disk an error here, not a fault later.
	content := make([]byte, trafficSize+len(entries)*entrySize)
	copy(view(content).Entries, entries)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		return nil, err
	}
	return Open(path)
}

// Open maps a file that [Create] wrote.
func Open(path string) (*File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }() // the mapping does not need it

	memory, err := mmap.Map(file, mmap.RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("mapping %s: %w", path, err)
	}
	if len(memory) < trafficSize || (len(memory)-trafficSize)%entrySize != 0 {
		return nil, errors.Join(fmt.Errorf("%s is not a ledger", path), memory.Unmap())
	}
	return &File{Ledger: view(memory), memory: memory}, nil
}

// Clear marks every request unanswered. That also takes the page faults which
// would otherwise interrupt the run.
func (f *File) Clear() {
	for i := range f.Entries {
		f.Entries[i].Answer(0, 0, Unanswered)
	}
}

// Copy returns the content in this process's own memory, where it outlives
// Close. Nothing may be writing to the file.
func (f *File) Copy() Ledger { return view(append([]byte(nil), f.memory...)) }

// Close unmaps the file, whose Ledger must not be used afterwards.
func (f *File) Close() error { return f.memory.Unmap() }

func view(content []byte) Ledger {
	l := Ledger{Traffic: (*Traffic)(unsafe.Pointer(&content[0]))}
	if rest := content[trafficSize:]; len(rest) > 0 {
		l.Entries = unsafe.Slice((*Entry)(unsafe.Pointer(&rest[0])), len(rest)/entrySize)
	}
	return l
}
