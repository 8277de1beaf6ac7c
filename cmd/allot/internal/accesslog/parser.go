package accesslog

import (
	"cmp"
	"errors"
	"net/url"
	"strings"

	"github.com/valyala/fastjson"
)

var (
	errFormat = errors.New("it is neither in the common or combined format nor a JSON object")
	errJSON   = errors.New("it is not valid JSON")
	errNoTime = errors.New("it has no time; name its field with --field time=FIELD")
)

// parser turns lines into records.
type parser struct {
	schema   *Schema
	combined combinedFields
	json     fastjson.Parser
	times    timeParser
	packer   packer

	// Of the line that is being parsed, by slot:
	values []string
	ranks  []int // of the fields that gave the values
}

func newParser(schema *Schema) *parser {
	slots := len(schema.names)
	return &parser{schema: schema, combined: newCombinedFields(schema.root), values: make([]string, slots), ranks: make([]int, slots)}
}

// parse reads a line that is not empty. It keeps no part of it.
func (p *parser) parse(line string) (e record, err error) {
	clear(p.values)
	if line[0] == '{' {
		err = p.readJSON(line)
	} else {
		err = p.readCombined(line)
	}
	if err != nil {
		return e, err
	}
	if p.values[timeSlot] == "" {
		return e, errNoTime
	}
	p.complete()
	e.at, err = p.times.parse(p.values[timeSlot])
	for _, slot := range p.schema.unwanted {
		p.values[slot] = ""
	}
	e.values = p.packer.pack(p.values)
	return e, err
}

// set takes in the value of a field, which may be nil. Servers write "-" for no value, and Caddy
// and Traefik "REDACTED" for a header that they hide.
func (p *parser) set(f *field, value string) {
	if f == nil || value == "" || value == "-" || value == "REDACTED" {
		return
	}
	for _, u := range f.uses {
		if p.values[u.slot] == "" || u.rank < p.ranks[u.slot] {
			p.values[u.slot], p.ranks[u.slot] = value, u.rank
		}
	}
}

// complete fills in the attributes that are parts of other fields.
func (p *parser) complete() {
	v := p.values
	method, target := splitRequest(v[requestSlot])
	v[methodSlot], v[pathSlot] = cmp.Or(v[methodSlot], method), cmp.Or(v[pathSlot], target)
	if host, path, ok := splitURL(v[pathSlot]); ok {
		v[hostSlot], v[pathSlot] = cmp.Or(v[hostSlot], host), path
	}
	// Of a list of addresses, the last is the one that a proxy saw. The client may have written the rest.
	if comma := strings.LastIndexByte(v[ipSlot], ','); comma >= 0 {
		v[ipSlot] = strings.TrimSpace(v[ipSlot][comma+1:])
	}
	if len(p.schema.queries) == 0 {
		return
	}
	_, inPath, _ := strings.Cut(v[pathSlot], "?")
	_, inRequest, _ := strings.Cut(target, "?")
	parameters, _ := url.ParseQuery(cmp.Or(inPath, inRequest, strings.TrimPrefix(v[querySlot], "?"))) // it keeps the good ones
	for _, q := range p.schema.queries {
		v[q.slot] = cmp.Or(v[q.slot], parameters.Get(q.name))
	}
}

// splitRequest returns the parts of a request line, or nothing if a client sent something else.
func splitRequest(line string) (method, target string) {
	method, target, _ = strings.Cut(line, " ")
	if space := strings.LastIndexByte(target, ' '); space >= 0 && strings.HasPrefix(target[space:], " HTTP/") {
		target = target[:space]
	}
	if target == "" || strings.ContainsFunc(method, func(c rune) bool { return c < '-' || c > 'z' }) {
		return "", ""
	}
	return method, target
}

// splitURL returns the parts of a target such as "https://example.com/path".
func splitURL(target string) (host, path string, ok bool) {
	if strings.HasPrefix(target, "/") {
		return "", "", false
	}
	_, rest, ok := strings.Cut(target, "://")
	if end := strings.IndexAny(rest, "/?"); end >= 0 {
		return rest[:end], "/" + strings.TrimPrefix(rest[end:], "/"), ok
	}
	return rest, "/", ok
}
