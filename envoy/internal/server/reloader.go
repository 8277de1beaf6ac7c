package server

import (
	"cmp"
	"crypto/tls"
	"fmt"
	"log/slog"
	"os"
	"sync"
)

// tlsPaths names the files of one side of a connection. A path that is empty stands for an empty file.
type tlsPaths struct{ cert, key, ca string }

// tlsFiles is their contents.
type tlsFiles struct{ cert, key, ca string }

// reloader holds the TLS settings that were last made from some files. It reads those again for each
// handshake, and so sees a change however that was made. It is safe for concurrent use.
type reloader struct {
	paths tlsPaths
	parse func(tlsFiles) (*tls.Config, error)
	log   *slog.Logger

	mu      sync.Mutex
	files   tlsFiles // what config was made from
	config  *tls.Config
	failing bool
}

func newReloader(log *slog.Logger, paths tlsPaths, parse func(tlsFiles) (*tls.Config, error)) (*reloader, error) {
	r := &reloader{paths: paths, parse: parse, log: log}
	return r, r.load()
}

// current keeps to the last good settings while the files are missing, damaged or half replaced. The caller
// must not change them.
func (r *reloader) current() *tls.Config {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.load()
	if err != nil && !r.failing {
		r.log.Warn("keeping the last good certificate", "cause", err)
	}
	r.failing = err != nil
	return r.config
}

func (r *reloader) load() error {
	files, err := r.paths.read()
	if err != nil || r.config != nil && files == r.files {
		return err
	}
	config, err := r.parse(files)
	if err != nil {
		return fmt.Errorf("certificate %q, key %q, CA %q: %w", r.paths.cert, r.paths.key, r.paths.ca, err)
	}
	r.files, r.config = files, config
	return nil
}

func (p tlsPaths) read() (tlsFiles, error) {
	cert, certErr := readIfNamed(p.cert)
	key, keyErr := readIfNamed(p.key)
	ca, caErr := readIfNamed(p.ca)
	return tlsFiles{cert, key, ca}, cmp.Or(certErr, keyErr, caErr)
}

func readIfNamed(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	return string(text), err
}
