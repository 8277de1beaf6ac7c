package accesslog

import (
	"regexp"
	"strings"

	"github.com/allot/allot/internal/summary"
)

const excerptBytes = 200

var (
	queryValue = regexp.MustCompile(`([?&][^=&\s]*=)[^&\s"]+`)
	// label matches a word, and what would lie between it and its value: `token=`, `"sid": ["` or `Basic `.
	label = regexp.MustCompile(`([\w.-]+)\\?"?\s*[:=\s]\s*\[?\\?"?`)
)

// excerpt returns a copy of as much of a line as can be shown: its start, without the values of a
// query or those that follow the name of a credential.
func excerpt(line string) string {
	if len(line) > excerptBytes {
		line = line[:excerptBytes] + "..."
	}
	var shown strings.Builder
	rest := line
	for at := label.FindStringSubmatchIndex(rest); at != nil; at = label.FindStringSubmatchIndex(rest) {
		name := rest[at[2]:at[3]]
		shown.WriteString(rest[:at[1]])
		rest = rest[at[1]:]
		if summary.IsCredential(name) || strings.EqualFold(name, "Basic") {
			secret, _, _ := cutQuoted(rest)
			shown.WriteString("***")
			rest = rest[len(secret):]
		}
	}
	shown.WriteString(rest)
	return queryValue.ReplaceAllString(shown.String(), "$1***")
}
