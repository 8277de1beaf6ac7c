package rules

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/pushed"
)

// pollEvery is how often a source of rules is read. Reading, unlike a file system's
// events, sees through renames, symlink swaps and network mounts.
const pollEvery = 500 * time.Millisecond

// ReadFile reads and checks a rules file.
func ReadFile(path string) (*Config, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileBytes+1))
}

// Watch is [New] for a rules file, and follows changes to it until [Set.Close]. A new
// version is loaded within a second, once it has stopped changing. One that is bad,
// empty or missing is logged, and the old rules stay in force.
func Watch(lim *allot.Limiter, path string, opts ...Option) (*Set, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	v, err := parseVersion(pushed.FromFile, path, string(text))
	if err != nil {
		return nil, err
	}
	s, err := newSet(lim, v, opts)
	if err != nil {
		return nil, err
	}
	w := &fileWatcher{set: s, path: path, loaded: text, seen: text, judged: true}
	go s.poll(w.look)
	return s, nil
}

func (s *Set) poll(look func()) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			look()
		case <-s.watching.Done():
			return
		}
	}
}

type fileWatcher struct {
	set          *Set
	path         string
	loaded, seen []byte
	unreadable   bool
	judged       bool // whether seen has been loaded or refused
}

func (w *fileWatcher) look() {
	text, err := readText(w.path)
	if !bytes.Equal(text, w.seen) || w.unreadable != (err != nil) {
		w.seen, w.unreadable, w.judged = text, err != nil, false
		return
	}
	if w.judged {
		return
	}
	w.judged = true
	if rest, isStart := bytes.CutPrefix(w.loaded, text); err == nil && isStart && cutMidLine(text, rest) {
		err = fmt.Errorf("%s: it stops in the middle of a line, as if half written", w.path)
	}
	if err == nil {
		err = w.load(text)
	}
	if err != nil && w.set.watching.Err() == nil {
		w.set.logRefusal(w.path, err)
	}
}

func (w *fileWatcher) load(text []byte) error {
	v, err := parseVersion(pushed.FromFile, w.path, string(text))
	if err != nil {
		return err
	}
	if err := w.set.watching.Err(); err != nil {
		return err
	}
	if err := w.set.setOwn(v); err != nil {
		return err
	}
	w.loaded = text
	return nil
}

func cutMidLine(start, rest []byte) bool {
	return len(start) > 0 && start[len(start)-1] != '\n' && len(bytes.TrimSpace(rest)) > 0
}
