package accesslog

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The parts of a line that have a meaning here. The last three are not attributes.
const (
	ipSlot = iota
	methodSlot
	pathSlot
	hostSlot
	timeSlot
	requestSlot // a request line, such as "GET /?page=2 HTTP/1.1"
	querySlot   // a query string that is logged apart from its path
	fixedSlots
)

// Names under which a field can be given for something other than an attribute.
const (
	timeName    = "time"
	requestName = "request"
	queryName   = "query"
)

var slotNames = [fixedSlots]string{"ip", "method", "path", "host", timeName, requestName, queryName}

// usualFields is where nginx, Apache, Caddy, Traefik, Envoy, Elastic, OpenTelemetry, Google Cloud
// and Cloudflare log each part, the best first. An attribute's own name comes before them all.
var usualFields = map[string][]string{
	timeName: {
		"msec", "start_time", "startutc", "edgestarttimestamp", "time", "timestamp", "@timestamp", "ts", "time_iso8601",
		"time_local", "datetime", "date",
	},
	"ip": {
		"client_ip", "clientip", "request.client_ip", "client.ip", "client.address", "clienthost", "remote_addr", "remote_ip",
		"remoteaddr", "remoteip", "request.remote_ip", "source.ip", "httprequest.remoteip", "downstream_remote_address",
	},
	"method": {
		"request_method", "requestmethod", "http_method", "request.method", "http.method", "http.request.method",
		"httprequest.requestmethod", "clientrequestmethod",
	},
	"path": {
		"request_uri", "path", "requestpath", "request.uri", "request.path", "request.url", "uri", "url", "url.original", "url.path",
		"http.target", "http.url", "httprequest.requesturl", "clientrequesturi",
	},
	"host":    {"http_host", "host", "vhost", "requesthost", "request.host", "authority", "url.domain", "clientrequesthost", "server_name"},
	queryName: {"query_string", "args", "url.query"},
	"user":    {"remote_user", "user_id", "username", "clientusername", "user.id", "user.name"},

	"header:user-agent": {"agent", "useragent", "ua", "user_agent.original", "httprequest.useragent", "clientrequestuseragent"},
	"header:referer":    {"referrer", "http_referrer", "http.request.referrer", "httprequest.referer", "clientrequestreferer"},
}

// Schema says which attributes to read from each line, and in which fields they are.
type Schema struct {
	names    []string // by slot
	unwanted []int    // the slots that are read only to find the time and the attributes
	root     *field
	queries  []query
}

// query is an attribute that is a parameter of the request's query.
type query struct {
	name string
	slot int
}

// field is a name in a line: what it holds, and the fields that are nested in it.
type field struct {
	uses     []use
	children map[string]*field // by their names in lower case, with dots between levels
}

// use is a slot that a field fills, unless a field of a lower rank has a value too.
type use struct{ slot, rank int }

// NewSchema returns the schema for some attributes, named as package rules names them. fields
// gives the field of any of them, and of "time", "request" and "query", in place of the usual ones.
func NewSchema(attributes []string, fields map[string]string) (*Schema, error) {
	s := &Schema{root: new(field)}
	for _, name := range slices.Concat(slotNames[:], attributes) {
		if slices.Contains(s.names, name) {
			continue
		}
		slot := len(s.names)
		s.names = append(s.names, name)
		if slot >= timeSlot && !slices.Contains(attributes, name) {
			s.unwanted = append(s.unwanted, slot)
		}
		candidates := fieldsFor(name)
		if given, ok := fields[name]; ok {
			candidates = []string{given}
		}
		for i, candidate := range candidates {
			f := s.root.add(strings.ToLower(candidate))
			f.uses = append(f.uses, use{slot, i + 1})
		}
		if parameter, ok := strings.CutPrefix(name, "query:"); ok && fields[name] == "" {
			s.queries = append(s.queries, query{parameter, slot})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(s.names, name) {
			return nil, fmt.Errorf("no rule uses the attribute %q; the attribute comes first, as in ip=client.address", name)
		}
	}
	return s, nil
}

// fieldsFor returns the fields in which an attribute is looked for, the best first.
func fieldsFor(name string) []string {
	usual := usualFields[name]
	if header, ok := strings.CutPrefix(name, "header:"); ok {
		snake := strings.ReplaceAll(header, "-", "_")
		return append([]string{name, "http_" + snake, "request.headers." + header, "headers." + header, "request_" + header, header, snake}, usual...)
	}
	if slices.Contains(usual, name) {
		return usual
	}
	return append([]string{name}, usual...)
}

// add returns the field at a dotted path. A line may spell each dot as a dot or by nesting, so the
// field becomes a child of each of its ancestors.
func (f *field) add(path string) *field {
	if known := f.children[path]; known != nil {
		return known
	}
	added := new(field)
	f.adopt(path, added)
	for i, c := range path {
		if c == '.' {
			f.add(path[:i]).adopt(path[i+1:], added)
		}
	}
	return added
}

func (f *field) adopt(name string, child *field) {
	if f.children == nil {
		f.children = map[string]*field{}
	}
	f.children[name] = child
}

// child returns a nested field, or nil if nothing is read from it.
func (f *field) child(name string) *field { return f.children[strings.ToLower(name)] }

// Index returns the place of an attribute in [Entry.Values].
func (s *Schema) Index(attribute string) (index int, found bool) {
	index = slices.Index(s.names, attribute)
	return index, index >= 0
}
