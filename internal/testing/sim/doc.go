// Package sim runs real limiters against a simulated Redis and network, on virtual time, and
// checks the promises. A seed decides all that happens, so a failure can be repeated. It has
// only tests, which docs/testing.md describes.
package sim
