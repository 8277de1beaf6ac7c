package source

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// scan reads the files.
func (d Dir) scan() snapshot {
	parent := filepath.Join(d.Root, d.Subdirectory)
	app := filepath.Join(parent, d.AppDirectory)
	s := scanner{ignoreDotFiles: d.IgnoreDotFiles}
	err := s.addDirectory(app, "")
	if d.WatchRoot && (err == nil || s.entries == 0 && errors.Is(err, fs.ErrNotExist)) {
		if besideErr := s.addDirectory(filepath.Dir(app), filepath.Base(app)+"."); besideErr != nil || len(s.found.files) > 0 {
			err = besideErr
		}
	}
	if err != nil {
		return snapshot{err: err}
	}
	return s.found
}

// scanner collects a snapshot, within the limits on size.
type scanner struct {
	ignoreDotFiles bool
	found          snapshot
	entries, bytes int
}

// addDirectory adds those of a directory's entries whose names start with prefix.
func (s *scanner) addDirectory(path, prefix string) error {
	entries, err := s.list(path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) && !s.ignores(entry.Name()) {
			if err := s.add(filepath.Join(path, entry.Name()), entry.IsDir()); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *scanner) list(path string) ([]fs.DirEntry, error) {
	dir, err := os.Open(path + string(filepath.Separator)) // which fails on a pipe, and does not wait
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	entries, err := dir.ReadDir(maxEntries + 1)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	s.entries += len(entries)
	if s.entries > maxEntries {
		return nil, fmt.Errorf("%s: there are more than %d files and directories", path, maxEntries)
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, nil
}

// ignores reports whether a name is never one of rules. Kubernetes keeps a ConfigMap's files under
// names that start with two dots, and links to them: reading both would give each domain twice.
func (s *scanner) ignores(name string) bool {
	return strings.HasPrefix(name, "..") || name == "lost+found" || s.ignoreDotFiles && strings.HasPrefix(name, ".")
}

// add adds a file, a directory, or what a link leads to.
func (s *scanner) add(path string, isDirectory bool) error {
	switch info, err := os.Stat(path); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case err == nil && info.Mode().IsRegular():
		return s.addFile(path)
	case err == nil && info.IsDir() && (isDirectory || isConfigMapLink(path)):
		return s.addDirectory(path, "")
	}
	s.found.skipped = append(s.found.skipped, path)
	return nil
}

func isConfigMapLink(path string) bool {
	to, err := os.Readlink(path)
	return err == nil && to == filepath.Join("..data", filepath.Base(path))
}

func (s *scanner) addFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	s.bytes += len(text)
	switch {
	case err != nil:
		return err
	case len(text) > maxFileBytes:
		return fmt.Errorf("%s: the file is larger than %d MiB", path, maxFileBytes>>20)
	case s.bytes > maxTotalBytes:
		return fmt.Errorf("%s: with it, the files are larger than %d MiB together", path, maxTotalBytes>>20)
	}
	s.found.files = append(s.found.files, textFile{path, string(text)})
	return nil
}
