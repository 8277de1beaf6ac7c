package remote

import (
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"strconv"
	"strings"

	"github.com/allot/allot/local"
)

// formatVersion is part of every key, and stands for the layout of both the
// names and the records.
const formatVersion = "1"

// rootTag is the hash tag of the keys that a fleet has only once. It is the lowest, so their server
// has its fleet record under the same tag.
const rootTag = 0

// longestText is the most bytes of a name or key that are kept readable.
const longestText = 64

var kindTags = [...]string{
	local.TokenBucket: "t", local.LeakyBucket: "l", local.Cooldown: "c",
	local.FixedWindow: "w", local.Calendar: "k", local.Quota: "q",
	local.SlidingWindow: "s", local.Distinct: "d", local.ApproxDistinct: "h",
	local.Concurrency: "n", local.Unlimited: "u",
}

// Space is the start of the keys of one fleet.
type Space string

// NewSpace returns the space with the given prefix. The prefix may hold colons,
// but no braces: a hash tag would put all its keys on one server.
func NewSpace(prefix string) Space { return Space(prefix + ":" + formatVersion + ":") }

// Key names a record: prefix:1:kind[window][@anchor]:rule:key. The rule and the key hold
// no colon, so a name read from the right has only one meaning.
func (s Space) Key(rule string, l *local.Limit, key string) string {
	return s.Namer(rule, l).Key(key)
}

// Namer names the records of one rule under one limit.
type Namer struct {
	kind          string // the name as far as the anchor
	anchor        local.Micros
	before, after string // the key
}

// Key names the record of a key.
func (n Namer) Key(key string) string {
	if n.anchor == 0 {
		return n.kind + n.before + Text(key) + n.after
	}
	return n.kind + "@" + strconv.FormatInt(int64(n.anchor/local.Second), 10) + n.before + Text(key) + n.after
}

// Anchored returns the namer of the same calendar with another anchor.
func (n Namer) Anchored(anchor local.Micros) Namer {
	n.anchor = anchor
	return n
}

// Namer returns what [Space.Key] has worked out before it knows the key.
func (s Space) Namer(rule string, l *local.Limit) Namer {
	tag := kindTags[l.Kind]
	if span := l.Span(); span > 0 {
		tag += strings.TrimSuffix(strconv.FormatInt(int64(span), 10)+"u", "000000u")
	}
	if l.Kind.IsSet() { // it has a second key, which must be on the same server
		return Namer{kind: string(s) + tag, before: ":{" + Text(rule) + ":", after: "}"}
	}
	return Namer{kind: string(s) + tag, anchor: l.Anchor, before: ":" + Text(rule) + ":"}
}

// Subject names a key of a rule, whatever its limit: the end that the names of its records share.
func Subject(rule, key string) string { return Text(rule) + ":" + Text(key) }

// SubjectOf returns the subject of a record or a shard.
func SubjectOf(name string) string {
	keyStart := strings.LastIndexByte(name, ':')
	subject := strings.TrimPrefix(name[strings.LastIndexByte(name[:max(keyStart, 0)], ':')+1:], "{")
	if end := strings.IndexAny(subject, "{}"); end >= 0 {
		return subject[:end]
	}
	return subject
}

// ReadSubject returns a subject's rule and key. One that was too long to keep is its [Digest].
func ReadSubject(subject string) (rule, key string) {
	rule, key, _ = strings.Cut(subject, ":")
	rule, _ = url.PathUnescape(rule) // Text has escaped them
	key, _ = url.PathUnescape(key)
	return rule, key
}

// ShardKey names a shard of a record, on the server that holds a hash tag.
func ShardKey(home string, shard int, tag string) string {
	return home + "{" + tag + "}" + strconv.Itoa(shard)
}

// HomeKey names the record that a shard is a part of.
func HomeKey(shard string) string { return shard[:strings.LastIndexByte(shard, '{')] }

func membersKey(key string) string { return key + "+" }

// partsKey names the parts of holds that a record has. Its hash tag puts it in the record's slot.
func partsKey(key string) string { return key + "+{" + key + "}" }

// Hold names the record of the hold whose id has the given [Text].
func (s Space) Hold(id string) string { return string(s) + "_:hold:" + id }

// own names a key that the library keeps for itself, for some purpose, under a hash tag.
func (s Space) own(purpose string, tag int) string {
	return string(s) + "_:" + purpose + ":{" + strconv.Itoa(tag) + "}"
}

// Text makes any bytes safe in a key and in a terminal. Short text stays
// readable, with %XX for all but plain characters; long text becomes a digest.
func Text(s string) string {
	if len(s) > longestText {
		return Digest(s)
	}
	plain := 0
	for plain < len(s) && isPlain(s[plain]) {
		plain++
	}
	if plain == len(s) {
		return s
	}
	const hex = "0123456789ABCDEF"
	escaped := make([]byte, 0, 3*longestText)
	for i := range len(s) {
		if c := s[i]; isPlain(c) {
			escaped = append(escaped, c)
		} else {
			escaped = append(escaped, '%', hex[c>>4], hex[c&15])
		}
	}
	if len(escaped) > longestText {
		return Digest(s)
	}
	return string(escaped)
}

func isPlain(c byte) bool {
	return c > ' ' && c < 0x7f && c != ':' && c != '%' && c != '#' && c != '{' && c != '}'
}

// Digest is a short name for s that no other text has.
func Digest(s string) string {
	sum := sha256.Sum256([]byte(s))
	return "#" + base64.RawURLEncoding.EncodeToString(sum[:18])
}
