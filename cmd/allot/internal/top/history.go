package top

import "strings"

// longestSpark is how many readings are remembered.
const longestSpark = 30

// history is the rules in the latest readings, the oldest first. One that failed, or
// found no rules, as when nodes have yet to return after an outage, is nil.
type history []map[string]Rule

func (h *history) add(rules []Rule) {
	var byName map[string]Rule
	if len(rules) > 0 {
		byName = make(map[string]Rule, len(rules))
		for _, r := range rules {
			byName[r.Name] = r
		}
	}
	*h = append((*h)[max(len(*h)+1-longestSpark, 0):], byName)
}

// sparks draws a rule's last n readings, its allowed and denied rates on one scale. Zero
// is "_", so that it differs from a little, and a reading that tells nothing is "?".
func (h history) sparks(rule string, n int) (allowed, denied string) {
	h = h[max(len(h)-n, 0):]
	var highest float64
	for _, rules := range h {
		highest = max(highest, rules[rule].Allowed, rules[rule].Denied)
	}
	bars := []rune("▁▂▃▄▅▆▇█")
	bar := func(known bool, rate float64) string {
		switch {
		case !known:
			return "?"
		case rate <= 0:
			return "_"
		}
		return string(bars[min(max(int(rate/highest*float64(len(bars))), 0), len(bars)-1)])
	}
	allowed = strings.Repeat(" ", n-len(h))
	denied = allowed
	for _, rules := range h {
		allowed, denied = allowed+bar(rules != nil, rules[rule].Allowed), denied+bar(rules != nil, rules[rule].Denied)
	}
	return allowed, denied
}
