package series

import (
	"regexp"
	"time"
)

// increaseRange matches a Prometheus query such as increase(hits[5m]), and captures its range.
var increaseRange = regexp.MustCompile(`\bincrease\(.*\[(\w+)\]\s*\)`)

// spanNames match the names of columns that say what time each value covers.
var spanNames = []struct {
	span time.Duration
	name *regexp.Regexp
}{
	{time.Second, regexp.MustCompile(`\bi?rate\(`)},
	{time.Minute, unitName(`m|min|minute`, `[rq]pm`)},
	{time.Hour, unitName(`h|hr|hour`, `[rq]ph`)},
	{time.Second, unitName(`s|sec|second`, `[rq]ps|rate$`)},
}

// unitName matches "per UNIT", "/UNIT" or another word, unless it is part of a longer word or a path.
func unitName(units, words string) *regexp.Regexp {
	return regexp.MustCompile(`((^|[^a-z/])(per[ _-]?(` + units + `)|` + words + `)|[\w)] ?/ ?(` + units + `))($|[^a-z/])`)
}

// namedSpan returns the time that each value covers, going by the name of its column in lower
// case. It is zero if the name does not say.
func namedSpan(column string) time.Duration {
	if match := increaseRange.FindStringSubmatch(column); match != nil {
		span, _ := time.ParseDuration(match[1]) // zero for a unit that Go lacks
		return span
	}
	for _, s := range spanNames {
		if s.name.MatchString(column) {
			return s.span
		}
	}
	return 0
}
