package top

import (
	"bufio"
	"cmp"
	"context"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"
)

const (
	readEvery = time.Second            // as often as nodes publish
	drawEvery = 200 * time.Millisecond // which notices a resize on any system

	// These go to the alternate screen, without a cursor or wrapping, and back.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"

	quitKeys = "qQ\x03\x04\x1c" // with Ctrl-C, Ctrl-D and Ctrl-\
	sortKeys = "sS"
)

// CanWatch reports whether out is a terminal that can be drawn over.
func CanWatch(out *os.File) bool {
	return term.IsTerminal(int(out.Fd())) && os.Getenv("TERM") != "dumb"
}

// Watch shows a fleet on the terminal out until the user quits or ctx ends, and leaves
// the terminal as it was. An error from read is shown, and read is tried again.
func Watch(ctx context.Context, prefix string, order Order, read func(context.Context) (Fleet, error), in, out *os.File) error {
	ctx, quit := context.WithCancel(ctx)
	defer quit()
	resort := make(chan struct{})
	if before, err := term.MakeRaw(int(in.Fd())); err == nil { // otherwise Ctrl-C is a signal
		defer func() { _ = term.Restore(int(in.Fd()), before) }()
		go readKeys(ctx, in, resort, quit)
	}
	if _, err := out.WriteString(enterScreen); err != nil {
		return err
	}
	defer func() { _, _ = out.WriteString(leaveScreen) }()

	readings := make(chan reading)
	go poll(ctx, read, readings)
	v, color := view{fleet: Fleet{Prefix: prefix}, live: true, order: order}, os.Getenv("NO_COLOR") == ""
	var shown frame
	for {
		width, height, _ := term.GetSize(int(out.Fd()))
		next := frame{width: cmp.Or(width, 80), height: cmp.Or(height, 24)}
		if next.text = overwrite(v.draw(next.width, next.height, color), next.height); next != shown {
			if _, err := out.WriteString(next.text); err != nil {
				return err
			}
			shown = next
		}
		select {
		case r := <-readings:
			v.record(r.fleet, r.err)
		case <-resort:
			v.order = v.order.other()
		case <-time.After(drawEvery):
		case <-ctx.Done():
			return nil
		}
	}
}

type frame struct {
	width, height int
	text          string
}

// overwrite replaces the whole screen with lines. Each row is cleared before it is
// written, since clearing after a full one would take its last letter.
func overwrite(lines []string, height int) string {
	lines = append(lines, make([]string, height-len(lines))...)
	return "\x1b[H\x1b[K" + strings.Join(lines, "\r\n\x1b[K")
}

type reading struct {
	fleet Fleet
	err   error
}

func poll(ctx context.Context, read func(context.Context) (Fleet, error), readings chan<- reading) {
	for tick := time.Tick(readEvery); ; {
		f, err := read(ctx)
		select {
		case readings <- reading{f, err}:
		case <-ctx.Done():
			return
		}
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

// readKeys passes on what the user types, until that is to quit.
func readKeys(ctx context.Context, in io.Reader, resort chan<- struct{}, quit func()) {
	defer quit()
	for typed := bufio.NewReader(in); ; {
		key, err := typed.ReadByte()
		if err != nil || strings.IndexByte(quitKeys, key) >= 0 {
			return
		}
		if strings.IndexByte(sortKeys, key) >= 0 {
			select {
			case resort <- struct{}{}:
			case <-ctx.Done():
				return
			}
		}
	}
}
