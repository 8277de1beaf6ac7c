package gate

import (
	"context"
	"strings"

	"github.com/allot/allot/rules"
)

// attributes shows a request to rules. Nothing is worked out until a rule asks.
type attributes[R Request] struct {
	gate    *Gate[R]
	req     R
	own     *ownAttribute
	repeats repeats
}

// Attribute implements [rules.Request].
func (a *attributes[R]) Attribute(name string) string {
	for own := a.own; own != nil; own = own.earlier {
		if own.name == name {
			return own.value
		}
	}
	if value := a.gate.config.Attributes[name]; value != nil {
		return value(a.req)
	}
	switch kind, rest, _ := strings.Cut(name, ":"); {
	case name == "ip":
		if ip := a.gate.config.address(a.req); ip.IsValid() {
			return ip.String()
		}
		return ""
	case name == "header:host": // servers keep it apart from the other headers
		return a.req.Attribute("host")
	case kind == "header":
		return a.repeats.pick(name, a.req.Header(rest))
	case kind == "query":
		return a.repeats.pick(name, a.req.Query(rest))
	}
	return a.req.Attribute(name)
}

// ownAttribute is the latest of the attributes in a context.
type ownAttribute struct {
	name, value string
	earlier     *ownAttribute
}

type contextKey struct{}

// ContextWithAttribute returns a context that carries one more attribute.
func ContextWithAttribute(ctx context.Context, name, value string) context.Context {
	return context.WithValue(ctx, contextKey{}, &ownAttribute{rules.Canonical(name), value, ownAttributes(ctx)})
}

func ownAttributes(ctx context.Context) *ownAttribute {
	own, _ := ctx.Value(contextKey{}).(*ownAttribute)
	return own
}
