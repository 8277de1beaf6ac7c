// Package soak puts a fleet on a real Redis under long or heavy load. It has only tests, which
// docs/testing.md describes.
package soak
