// Package redact keeps passwords out of the errors that a Redis server returns.
package redact

import "strings"

// reply is an error from the server, as go-redis recognises one.
type reply string

func (r reply) Error() string { return string(r) }
func (reply) RedisError()     {}

// Error cuts off the arguments that a server quotes when it does not know a command. Those of
// AUTH and HELLO hold the password.
func Error(err error) error {
	if err == nil {
		return nil
	}
	if text, _, found := strings.Cut(err.Error(), ", with args beginning with"); found {
		return reply(text)
	}
	return err
}
