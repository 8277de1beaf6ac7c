package grpclimit

import (
	"context"
	"net/netip"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/allot/allot/internal/gate"
)

// call implements [gate.Request].
type call struct {
	ctx        context.Context
	fullMethod string
}

func (c call) Peer() netip.Addr {
	p, ok := peer.FromContext(c.ctx)
	if !ok || p.Addr == nil {
		return netip.Addr{}
	}
	return gate.Peer(p.Addr.String(), p.LocalAddr)
}

func (c call) Header(name string) []string { return metadata.ValueFromIncomingContext(c.ctx, name) }

func (call) Query(string) []string { return nil }

func (c call) Attribute(name string) string {
	switch name {
	case "method":
		return "POST"
	case "path":
		return c.fullMethod
	case "host":
		if authority := c.Header(":authority"); len(authority) > 0 {
			return authority[0]
		}
	}
	return ""
}
