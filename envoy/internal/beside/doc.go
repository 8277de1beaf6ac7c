// Package beside runs allot-envoy beside envoyproxy/ratelimit, and compares their answers and their
// speed. The tests that need the latter are skipped unless RATELIMIT_BINARY is the path of its binary.
package beside
