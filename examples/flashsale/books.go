package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
)

// state is how far the payment of an order has got.
type state string

const (
	authorized state = "authorized" // its hold may or may not be committed
	sold       state = "sold"       // it is
	void       state = "void"       // it had no hold
)

// books stands in for the shop's database. Each instance writes a journal of its own, and reads all.
type books struct {
	journal io.Writer // safe for concurrent use
	pattern string    // of the journals' paths; empty if there are none

	mu     sync.Mutex
	read   map[string]int64 // bytes, by journal
	sold   map[order]bool
	open   map[order]bool   // authorized, and not finished since
	byUser map[string]int64 // the orders that are either
}

// booksBeside returns the books of the journals that are in one directory with the one at path, and
// have its extension.
func booksBeside(path string, journal io.Writer) *books {
	return &books{
		journal: journal, pattern: filepath.Join(filepath.Dir(path), "*"+filepath.Ext(path)),
		read: map[string]int64{}, sold: map[order]bool{}, open: map[order]bool{}, byUser: map[string]int64{},
	}
}

func (b *books) write(o order, s state) error {
	_, err := fmt.Fprintf(b.journal, "%s %q %q\n", s, o.User, o.Name)
	return err
}

// unitsGone is the usage of the stock. Units that were only held are on sale again.
func (b *books) unitsGone(context.Context, string) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.catchUp()
	return int64(len(b.sold) + len(b.open)), err
}

// unitsOf is the usage of a user's cap.
func (b *books) unitsOf(_ context.Context, user string) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.catchUp()
	return b.byUser[user], err
}

// unfinished returns the orders that are authorized, and neither sold nor void.
func (b *books) unfinished() ([]order, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.catchUp()
	return slices.Collect(maps.Keys(b.open)), err
}

// catchUp reads what has been added to the journals.
func (b *books) catchUp() error {
	paths, err := filepath.Glob(b.pattern)
	for i := 0; err == nil && i < len(paths); i++ {
		err = b.readOn(paths[i])
	}
	return err
}

func (b *books) readOn(path string) error {
	journal, err := os.Open(path)
	if err != nil {
		return err
	}
	defer journal.Close()
	if _, err := journal.Seek(b.read[path], io.SeekStart); err != nil {
		return err
	}
	for lines := bufio.NewReader(journal); ; {
		line, err := lines.ReadString('\n')
		if err == io.EOF { // the rest of a line is still being written
			return nil
		} else if err != nil {
			return err
		}
		b.read[path] += int64(len(line))
		b.enter(line)
	}
}

// enter takes in one line. Journals are read one after another, so an order's lines may come in any
// order. At worst it then seems open, and is finished again.
func (b *books) enter(line string) {
	var o order
	var s state
	if _, err := fmt.Sscanf(line, "%s %q %q", &s, &o.User, &o.Name); err != nil || b.sold[o] { // or the file is no journal
		return
	}
	if b.open[o] {
		delete(b.open, o)
		b.byUser[o.User]--
	}
	switch s {
	case authorized:
		b.open[o] = true
		b.byUser[o.User]++
	case sold:
		b.sold[o] = true
		b.byUser[o.User]++
	case void:
	}
}
