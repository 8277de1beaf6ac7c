package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"sync/atomic"

	"github.com/allot/allot/cmd/allot/internal/accesslog"
)

// logFiles is the open logs of a replay.
type logFiles struct {
	logs  []accesslog.Log
	files []*os.File
	infos []os.FileInfo
	size  int64        // of them all, or -1 if one is a pipe
	read  atomic.Int64 // bytes
}

// open adds the log at a path, or standard input for "-".
func (f *logFiles) open(path string) (err error) {
	file, name := os.Stdin, "stdin"
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return err
		}
		name = path
	}
	f.files = append(f.files, file)
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory; name the logs in it", name)
	case slices.ContainsFunc(f.infos, func(other os.FileInfo) bool { return os.SameFile(info, other) }):
		return fmt.Errorf("%s is given twice, which would double its requests", name)
	case info.Mode().IsRegular() && f.size >= 0:
		f.size += info.Size()
	default:
		f.size = -1
	}
	f.infos = append(f.infos, info)
	f.logs = append(f.logs, accesslog.Log{Name: name, Reader: countingReader{file, &f.read}})
	return nil
}

func (f *logFiles) close() {
	for _, file := range f.files {
		_ = file.Close() // it was only read
	}
}

// countingReader adds the bytes that it reads to a total.
type countingReader struct {
	io.Reader
	total *atomic.Int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.total.Add(int64(n))
	return n, err
}
