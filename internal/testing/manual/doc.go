// Package manual has only tests: that the README and docs/ agree with the code.
package manual
