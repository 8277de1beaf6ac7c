package config

import "strings"

// pattern is a descriptor in which * stands for any text.
type pattern struct {
	*node
	pieces []string // of its value, between the stars
	// inKey means that its key has a star too. Then pieces are of its key and value together, as in a path.
	inKey bool
}

func patternOf(n *node) (p pattern, ok bool) {
	if strings.Contains(n.key, "*") {
		return pattern{n, strings.Split(n.String(), "*"), true}, true
	}
	if strings.Contains(n.value, "*") {
		return pattern{n, strings.Split(n.value, "*"), false}, true
	}
	return pattern{}, false
}

func (p *pattern) matches(e entry) bool {
	if p.inKey {
		return fits(e.key+"_"+e.value, p.pieces)
	}
	return e.key == p.key && fits(e.value, p.pieces)
}

// fits reports whether text is two or more pieces with anything between them.
func fits(text string, pieces []string) bool {
	last := len(pieces) - 1
	text, starts := strings.CutPrefix(text, pieces[0])
	text, ends := strings.CutSuffix(text, pieces[last])
	ok := starts && ends
	for i := 1; ok && i < last; i++ {
		_, text, ok = strings.Cut(text, pieces[i])
	}
	return ok
}
