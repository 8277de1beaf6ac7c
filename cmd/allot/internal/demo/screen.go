package demo

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Screen is where the demo is drawn. On a terminal each picture replaces the
// last; anywhere else there is only the final one, without escape codes.
type Screen struct {
	out   *os.File
	drawn int // lines of the picture that is showing
}

// NewScreen returns a screen that writes to out.
func NewScreen(out *os.File) *Screen { return &Screen{out: out} }

// layout is what the screen has room for.
type layout struct {
	columns, rows int // of the plot itself
	live, color   bool
}

const (
	marginColumns = 10 // the labels of the vertical axis, and half of the last time
	marginRows    = 14 // all of a picture but the plot, and the cursor's line
	liveColumns   = 60 // no line of text in a live picture is longer
	fewestRows    = 6
)

func (s *Screen) layout() layout {
	width, height, err := term.GetSize(int(s.out.Fd()))
	// A picture that wraps or scrolls cannot be drawn over.
	if err != nil || os.Getenv("TERM") == "dumb" || width < liveColumns || height < marginRows+fewestRows {
		return layout{columns: 60, rows: 12}
	}
	return layout{
		columns: min(width-marginColumns, 100) / 20 * 20, // so that phases begin on a column
		rows:    min(height-marginRows, 12) / 3 * 3,      // so that the limit has a row
		live:    true,
		color:   os.Getenv("NO_COLOR") == "",
	}
}

func (s *Screen) show(picture string) error {
	lines := strings.Count(picture, "\n")
	if s.drawn > 0 {
		// Go back up, and clear what is left of each old line after the new one.
		picture = fmt.Sprintf("\r\x1b[%dA", s.drawn) + strings.ReplaceAll(picture, "\n", "\x1b[K\n") + "\x1b[J"
	}
	s.drawn = lines
	_, err := io.WriteString(s.out, picture)
	return err
}
