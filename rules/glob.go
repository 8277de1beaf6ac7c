package rules

import "strings"

// glob is a text with wildcards, each of which stands for any characters or none. It holds
// the literal parts before, between and after them, and so has at least two.
type glob []string

// splitAtStars cuts a text at each *. A \* is a literal star, and no place to cut.
func splitAtStars(text string) []string {
	var parts []string
	var part strings.Builder
	for {
		before, after, found := strings.Cut(text, "*")
		literal, escaped := strings.CutSuffix(before, `\`)
		switch {
		case !found:
			return append(parts, part.String()+before)
		case escaped:
			part.WriteString(literal + "*")
		default:
			parts = append(parts, part.String()+before)
			part.Reset()
		}
		text = after
	}
}

func (g glob) matches(text string) bool {
	text, found := strings.CutPrefix(text, g[0])
	if !found {
		return false
	}
	for _, part := range g[1 : len(g)-1] {
		_, text, found = strings.Cut(text, part)
		if !found {
			return false
		}
	}
	return strings.HasSuffix(text, g[len(g)-1])
}
