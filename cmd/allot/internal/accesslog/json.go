package accesslog

import "github.com/valyala/fastjson"

// This file reads a line that is a JSON object.

func (p *parser) readJSON(line string) error {
	object, err := p.json.Parse(line)
	if err != nil {
		return errJSON // its own error quotes the line, credentials and all
	}
	p.readValue(p.schema.root, object)
	return nil
}

// readValue reads a field, which may be nil, and those that are nested in it.
func (p *parser) readValue(f *field, value *fastjson.Value) {
	if f == nil {
		return
	}
	switch value.Type() {
	case fastjson.TypeObject:
		value.GetObject().Visit(func(name []byte, nested *fastjson.Value) {
			p.readValue(f.child(borrow(name)), nested)
		})
	case fastjson.TypeArray: // as Caddy logs a header
		if items := value.GetArray(); len(items) > 0 {
			p.readValue(f, items[0])
		}
	case fastjson.TypeString:
		p.set(f, borrow(value.GetStringBytes()))
	case fastjson.TypeNull:
	default:
		p.set(f, value.String())
	}
}
