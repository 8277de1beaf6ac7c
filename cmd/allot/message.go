package main

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/allot/allot/cmd/allot/internal/target"
	"github.com/allot/allot/cmd/allot/internal/terminal"
)

var (
	// credentials matches what comes before the host in a URL, with or without its scheme.
	credentials = regexp.MustCompile(`(://).*@|(:)\S*@`)
	// passwordParameter matches a password in a URL's query, where Sentinel's has one.
	passwordParameter = regexp.MustCompile(`([?&]password=)[^&\s]*`)
)

// tell prints a message that may repeat what the user typed.
func tell(message string) {
	const name = "allot: " // the library's errors start with it too
	fmt.Fprintln(os.Stderr, name+inert(strings.TrimPrefix(message, name)))
}

// inert hides the password of a URL that was given in the wrong place, and
// escapes whatever a terminal would obey. Line breaks and tabs become spaces.
func inert(message string) string {
	text := terminal.Escape(strings.Join(strings.Fields(message), " "))
	parts := strings.Split(text, target.URLForm)
	for i, part := range parts {
		parts[i] = passwordParameter.ReplaceAllString(credentials.ReplaceAllString(part, "$1$2***@"), "$1***")
	}
	return strings.Join(parts, target.URLForm)
}
