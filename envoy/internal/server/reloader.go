package server

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
)

// reloader holds what was last parsed from some small files. It reads them again at each use, which costs
// far less than the TLS handshake that it serves, and sees a change however that was made. It is safe for
// concurrent use.
type reloader[T any] struct {
	paths []string
	parse func(files [][]byte) (T, error)
	log   *slog.Logger

	mu      sync.Mutex
	files   [][]byte // what value was parsed from
	value   T
	failing bool
}

func newReloader[T any](log *slog.Logger, paths []string, parse func(files [][]byte) (T, error)) (*reloader[T], error) {
	r := &reloader[T]{paths: paths, parse: parse, log: log}
	return r, r.load()
}

// current keeps to the last good value while the files are missing, damaged or half replaced.
func (r *reloader[T]) current() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.load()
	if err != nil && !r.failing {
		r.log.Warn("keeping the last good certificate", "cause", err)
	}
	r.failing = err != nil
	return r.value
}

func (r *reloader[T]) load() (err error) {
	files := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		if files[i], err = os.ReadFile(path); err != nil {
			return err
		}
	}
	if slices.EqualFunc(files, r.files, bytes.Equal) {
		return nil
	}
	value, err := r.parse(files)
	if err != nil {
		return fmt.Errorf("reading %s: %w", strings.Join(r.paths, ", "), err)
	}
	r.files, r.value = files, value
	return nil
}
