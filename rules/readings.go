package rules

import (
	"net/url"
	"path"
	"slices"
	"strings"
)

// readings appends the paths that a router might take raw for, the cleanest first.
// Routers differ on whether %2F or a backslash divides segments, whether ";v=1" is a part of
// one, and whether ".." is resolved, so a request meets the rules of every reading.
func readings(paths []string, raw string) []string {
	raw, _, _ = strings.Cut(raw, "?")
	if raw == "" || raw == "/" || isPlainPath(raw) {
		return append(paths, raw)
	}
	paths = appendDecodings(paths, raw)
	bare := withoutParameters(raw)
	if bare != raw {
		paths = appendDecodings(paths, bare)
	}
	if slashed := backslashes.Replace(raw); slashed != raw {
		paths = appendDecodings(paths, withoutParameters(slashed))
	}
	return paths
}

var backslashes = strings.NewReplacer(`\`, "/", "%5C", "/", "%5c", "/")

// withoutParameters cuts each segment at its first semicolon, as servlet containers do.
func withoutParameters(p string) string {
	if !strings.Contains(p, ";") {
		return p
	}
	segments := strings.Split(p, "/")
	for i, s := range segments {
		segments[i], _, _ = strings.Cut(s, ";")
	}
	return strings.Join(segments, "/")
}

// appendDecodings appends what comes of unescaping and cleaning raw in each order, if it is new.
func appendDecodings(paths []string, raw string) []string {
	segments := strings.Split(strings.TrimPrefix(raw, "/"), "/")
	whole := make([]string, len(segments))
	for i, s := range segments {
		segments[i] = unescape(s)
		whole[i] = strings.ReplaceAll(segments[i], "/", "%2F")
	}
	decoded, undivided := "/"+strings.Join(segments, "/"), "/"+strings.Join(whole, "/")
	cleanedFirst := strings.Split(path.Clean("/"+raw), "/") // %2e%2e is then a name like any other
	for i, s := range cleanedFirst {
		cleanedFirst[i] = strings.ReplaceAll(unescape(s), "/", "%2F")
	}
	for _, p := range [...]string{path.Clean(decoded), path.Clean(undivided), strings.Join(cleanedFirst, "/"), decoded, undivided} {
		if len(p) > 1 {
			p = strings.TrimSuffix(p, "/")
		}
		if !slices.Contains(paths, p) {
			paths = append(paths, p)
		}
	}
	return paths
}

// isPlainPath reports whether all routers read p alike.
func isPlainPath(p string) bool {
	previous := byte(0)
	for i := range len(p) {
		if p[i] == '%' || p[i] == ';' || p[i] == '\\' || previous == '/' && (p[i] == '/' || p[i] == '.') {
			return false
		}
		previous = p[i]
	}
	return p[0] == '/' && previous != '/'
}

func unescape(s string) string {
	if plain, err := url.PathUnescape(s); err == nil {
		return plain
	}
	return s
}
