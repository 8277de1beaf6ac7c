package stats

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var ipv4 = regexp.MustCompile(`(?:[0-9]{1,3}\.){3}[0-9]{1,3}`)

// sanitize puts an underscore for each of statsd's separators, line break, control character and byte
// that is not UTF-8.
func sanitize(text string) string {
	return strings.Map(func(r rune) rune {
		if r == ':' || r == '|' || r == unicode.ReplacementChar || unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) {
			return '_'
		}
		return r
	}, text)
}

// sanitizePath is sanitize, and also makes each IPv4 address one segment of the name.
func sanitizePath(path string) string { return ipv4.ReplaceAllStringFunc(sanitize(path), oneSegment) }

func oneSegment(text string) string { return strings.ReplaceAll(text, ".", "_") }

// tag is one of EXTRA_TAGS.
type tag struct{ key, value string }

// sortedTags returns the tags that have both a key and a value, sanitized, in the order of their keys.
func sortedTags(byKey map[string]string) (tags []tag) {
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		if value := byKey[key]; key != "" && value != "" {
			tags = append(tags, tag{sanitize(key), oneSegment(sanitize(value))})
		}
	}
	return tags
}

// tagSuffix returns tags as they end a statsd name: ".__env=prod.__zone=a".
func tagSuffix(tags []tag) string {
	var suffix strings.Builder
	for _, t := range tags {
		suffix.WriteString(".__" + t.key + "=" + t.value)
	}
	return suffix.String()
}
