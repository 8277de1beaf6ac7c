package terminal

import (
	"testing"

	"github.com/allot/allot/internal/testing/expect"
)

func TestEscape(t *testing.T) {
	const text = "é \"a\\\"\x1b[2J\u202e\xff\t\n"
	expect.Equal(t, "on one line", Escape(text), `é "a\"\x1b[2J\u202e\xff\t\n`)
	expect.Equal(t, "as lines", EscapeLines(text), `é "a\"\x1b[2J\u202e\xff`+"\t\n")
}
