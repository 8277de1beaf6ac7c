package accesslog

import (
	"strconv"
	"strings"
)

// This file reads the common and combined formats:
//
//	[VHOST] ADDRESS IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "AGENT"] [EXTRA]...
//
// Their fields get the names of nginx's variables, and from there on are like those of JSON.

// maxExtras is how many fields after the user agent have a name: extra1, extra2 and so on.
const maxExtras = 32

// combinedFields is the schema's field for each place in a line, or nil where it has none.
type combinedFields struct {
	host, address, user, time, request *field
	afterRequest                       []*field
}

// The places in afterRequest.
const (
	statusPlace = iota
	bytesPlace
	refererPlace
	agentPlace
	firstExtraPlace
)

func newCombinedFields(root *field) combinedFields {
	c := combinedFields{
		host: root.child("vhost"), address: root.child("remote_addr"), user: root.child("remote_user"),
		time: root.child("time_local"), request: root.child("request"),
	}
	for _, name := range []string{"status", "body_bytes_sent", "http_referer", "http_user_agent"} {
		c.afterRequest = append(c.afterRequest, root.child(name))
	}
	for i := range maxExtras {
		c.afterRequest = append(c.afterRequest, root.child("extra"+strconv.Itoa(i+1)))
	}
	return c
}

func (p *parser) readCombined(line string) error {
	head, rest, found := strings.Cut(line, `] "`)
	bracket := strings.LastIndex(head, " [")
	if !found || bracket < 0 {
		return errFormat
	}
	request, rest, closed := cutQuoted(rest)
	if !closed || !startsWithStatus(rest) {
		return errFormat
	}
	p.readClient(head[:bracket])
	p.set(p.combined.time, head[bracket+len(" ["):])
	p.set(p.combined.request, unescape(request))
	p.readAfterRequest(rest)
	return nil
}

func startsWithStatus(text string) bool {
	text = strings.TrimLeft(text, " \t")
	return text != "" && (text[0] == '-' || isDigit(text[0]))
}

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

// readClient reads what comes before the time. A user may have spaces, and so may a list of addresses.
func (p *parser) readClient(head string) {
	addresses, user, found := strings.Cut(head, " - ")
	if !found { // it has an ident
		addresses, user, _ = strings.Cut(head, " ")
		_, user, _ = strings.Cut(user, " ")
	}
	addresses = strings.TrimSpace(addresses)
	space := strings.LastIndexByte(addresses, ' ')
	if before := addresses[:max(space, 0)]; !strings.ContainsAny(before, " ,") {
		p.set(p.combined.host, before)
	}
	p.set(p.combined.address, addresses[space+1:])
	if user != `""` { // Apache's empty name
		p.set(p.combined.user, unescape(user))
	}
}

// readAfterRequest reads fields by their place, and those such as uid=7 by their name too.
func (p *parser) readAfterRequest(rest string) {
	for place := statusPlace; ; place++ {
		if rest = strings.TrimLeft(rest, " \t"); rest == "" {
			return
		}
		if (place == refererPlace || place == agentPlace) && rest[0] != '"' { // the common format, with extras
			place = firstExtraPlace
		}
		var name, value string
		name, value, rest = cutField(rest)
		if name != "" {
			p.set(p.schema.root.child(name), unescape(value))
		}
		if places := p.combined.afterRequest; place < len(places) && places[place] != nil {
			p.set(places[place], unescape(value))
		}
	}
}

// cutField cuts off the first of VALUE, "VALUE", [VALUE], NAME=VALUE and NAME="VALUE".
func cutField(text string) (name, value, rest string) {
	if quoted, ok := strings.CutPrefix(text, `"`); ok {
		value, rest, _ = cutQuoted(quoted)
		return "", value, rest
	}
	if bracketed, ok := strings.CutPrefix(text, "["); ok {
		value, rest, _ = strings.Cut(bracketed, "]")
		return "", value, rest
	}
	word, rest, _ := strings.Cut(text, " ")
	name, value, named := strings.Cut(word, "=")
	if !named {
		return "", word, rest
	}
	if strings.HasPrefix(value, `"`) {
		value, rest, _ = cutQuoted(text[len(name)+len(`="`):])
	}
	return name, value, rest
}

// cutQuoted cuts a text at the first quote that is not escaped.
func cutQuoted(text string) (value, rest string, closed bool) {
	for from := 0; ; {
		i := strings.IndexByte(text[from:], '"')
		if i < 0 {
			return text, "", false
		}
		value = text[:from+i]
		if backslashes := len(value) - len(strings.TrimRight(value, `\`)); backslashes%2 == 0 {
			return value, text[len(value)+1:], true
		}
		from = len(value) + 1
	}
}

// unescape undoes nginx's \x22, and the \" and \t of Apache and of nginx's escape=json.
func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	var plain []byte
	for text != "" {
		c, multibyte, rest, err := strconv.UnquoteChar(text, '"')
		switch {
		case text[0] != '\\' || err != nil:
			plain, rest = append(plain, text[0]), text[1:]
		case multibyte:
			plain = append(plain, string(c)...)
		default:
			plain = append(plain, byte(c))
		}
		text = rest
	}
	return string(plain)
}
