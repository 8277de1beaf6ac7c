package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
)

// books stands in for the shop's database. It tells from the instances' journals how many units
// are gone, which only matters when Redis has no record of that.
type books struct {
	pattern string // of the journals' paths; empty if there are none

	mu      sync.Mutex
	read    map[string]int64 // bytes, by journal
	holders map[string]bool  // the orders that have a unit
	byUser  map[string]int64
}

// booksBeside returns the books of the journals that are in one directory with the given one, and
// have its extension.
func booksBeside(journal string) *books {
	return &books{
		pattern: filepath.Join(filepath.Dir(journal), "*"+filepath.Ext(journal)),
		read:    map[string]int64{}, holders: map[string]bool{}, byUser: map[string]int64{},
	}
}

// unitsGone is the usage of the stock.
func (b *books) unitsGone(context.Context, string) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.catchUp()
	return int64(len(b.holders)), err
}

// unitsOf is the usage of a user's cap.
func (b *books) unitsOf(_ context.Context, user string) (int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.catchUp()
	return b.byUser[user], err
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

// enter takes in one line. An order has a unit from "paying" until "returned".
func (b *books) enter(line string) {
	var order, state, user string
	if _, err := fmt.Fscanf(strings.NewReader(line), "%s %s %q", &order, &state, &user); err != nil {
		return // the file is no journal
	}
	switch {
	case state == paying:
		b.holders[order] = true
		b.byUser[user]++
	case state == returned && b.holders[order]:
		delete(b.holders, order)
		b.byUser[user]--
	}
}
