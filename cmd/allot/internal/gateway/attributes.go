package gateway

import (
	"errors"
	"slices"
	"strings"
)

// The reasons for which a gateway can never have an attribute.
var (
	ErrUnknownAttribute = errors.New("a gateway has only ip, path, method, host, header:NAME and query:NAME")
	ErrDroppedHeader    = errors.New("proxies do not pass this header to a gateway; have yours copy it to another, " +
		"as the shipped files do for header:X-Content-Length")
)

// droppedHeaders describe one connection or one body, and a check shares neither with the
// request that it is about.
var droppedHeaders = []string{"connection", "content-length", "expect", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}

// CheckAttribute returns an error for an attribute that would be missing from every request.
// A rule that names one would match nothing, or put all clients on one key.
func CheckAttribute(name string) error {
	switch kind, header, qualified := strings.Cut(name, ":"); {
	case kind == "header" && slices.Contains(droppedHeaders, header):
		return ErrDroppedHeader
	case !qualified && !slices.Contains([]string{"ip", "path", "method", "host"}, name):
		return ErrUnknownAttribute
	}
	return nil
}
