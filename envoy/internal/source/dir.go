package source

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot/envoy/internal/config"
)

const (
	// pollEvery is how often the files are read. Reading, unlike a file system's events or
	// times, sees through symlink swaps, network mounts and copies that keep their dates.
	pollEvery = 500 * time.Millisecond
	// truncatedWait is how long a file that has only lost its end is taken for half written.
	truncatedWait = 5 * time.Second
)

// Dir is the YAML files in Root/Subdirectory/AppDirectory, and in the directories below it.
type Dir struct {
	Root, Subdirectory, AppDirectory string
	// WatchRoot also takes in what is beside AppDirectory and starts with its name and a dot, such
	// as config.yaml, as Envoy's service does. Swaps and edits are followed with or without it.
	WatchRoot      bool
	IgnoreDotFiles bool
	Merge          bool // several files may have one domain
	Log            *slog.Logger
}

// Run loads the files at once, and again whenever they have changed and come to rest. It returns
// nil when ctx ends.
func (d Dir) Run(ctx context.Context, receive Receiver) error {
	d.Log = orDefault(d.Log)
	if variable := d.unsetVariable(); variable != "" {
		d.Log.Warn("no rules are loaded, because " + variable + " is empty")
		receive(config.New(nil, d.Merge))
		<-ctx.Done()
		return nil
	}

	loaded := d.scan()
	if d.WatchRoot && errors.Is(loaded.err, fs.ErrNotExist) { // the root's link may be made later
		d.Log.Warn("no rules are loaded yet", "cause", loaded.err.Error())
		receive(config.New(nil, d.Merge))
	} else {
		receive(d.load(loaded))
	}

	// A scan that overlaps a write or a swap may mix two versions. Two equal scans in a row do not.
	seen, seenSince := loaded, time.Now()
	for sleep(ctx, pollEvery) {
		switch now := d.scan(); {
		case !now.equal(seen):
			seen, seenSince = now, time.Now()
		case seen.equal(loaded):
		case seen.truncates(loaded) && time.Since(seenSince) < truncatedWait:
		default:
			loaded = seen
			receive(d.load(loaded))
		}
	}
	return nil
}

// unsetVariable names the setting, if any, without which Envoy's service runs with no rules.
func (d Dir) unsetVariable() string {
	switch {
	case d.Root == "" && (d.WatchRoot || d.Subdirectory == ""):
		return "RUNTIME_ROOT"
	case d.Subdirectory == "" && d.WatchRoot:
		return "RUNTIME_SUBDIRECTORY"
	case d.AppDirectory == "":
		return "RUNTIME_APPDIRECTORY"
	}
	return ""
}

func (d Dir) load(s snapshot) (*config.Config, error) {
	if s.err != nil {
		return nil, s.err
	}
	for _, path := range s.skipped[:min(len(s.skipped), maxWarnings)] {
		d.Log.Warn("skipped what is not a file, a directory or a link to a file", "file", path)
	}
	return parseAll(s.files, d.Merge, d.Log)
}

// snapshot is what one scan found.
type snapshot struct {
	files   []textFile // in the order of their names
	skipped []string
	err     error // with which there is nothing else
}

func (s snapshot) equal(other snapshot) bool {
	return slices.Equal(s.files, other.files) && slices.Equal(s.skipped, other.skipped) && fmt.Sprint(s.err) == fmt.Sprint(other.err)
}

// truncates reports whether one of the files is only the start of what it was.
func (s snapshot) truncates(earlier snapshot) bool {
	was := make(map[string]string, len(earlier.files))
	for _, f := range earlier.files {
		was[f.path] = f.text
	}
	return slices.ContainsFunc(s.files, func(f textFile) bool {
		return len(f.text) < len(was[f.path]) && strings.HasPrefix(was[f.path], f.text)
	})
}
