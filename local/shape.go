package local

import "time"

// shapeSlices is how many parts of a window a shape tells apart.
const shapeSlices = 16

// shape is when a node was granted the tokens of a sliding window, the latest slice first. A
// snapshot tells only how many are in use. A share that took them all to be new would refuse a key
// at over half of its limit, for a whole window.
type shape [shapeSlices + 1]float32

// add counts tokens that were granted now, when the last were granted at some earlier time.
func (s *shape) add(l *Limit, tokens int64, earlier, now time.Duration) {
	slice := l.Per.Duration()/shapeSlices + 1
	passed := int(min(now/slice-earlier/slice, time.Duration(len(s))))
	copy(s[passed:], s[:])
	clear(s[:passed])
	s[0] += float32(tokens)
}

// spread takes a fleet's usage to have come about as the node's did. It returns summaries of more
// and more of it, the oldest part first, of what is still in use now.
func (s *shape) spread(l *Limit, u Usage, now Micros) (parts []Usage) {
	var total, sum float64
	for _, tokens := range s {
		total += float64(tokens)
	}
	if total == 0 {
		return []Usage{u}
	}
	for i := shapeSlices; i >= 0; i-- {
		until := u.Until - Micros(max(i-1, 0))*(l.Per/shapeSlices)
		if until > now && s[i] > 0 {
			sum += float64(s[i])
			parts = append(parts, Usage{Used: int64(sum/total*float64(u.Used) + 0.5), Until: until})
		}
	}
	return append(parts, Usage{Blocked: u.Blocked})
}
