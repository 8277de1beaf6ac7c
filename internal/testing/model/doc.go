// Package model checks lease.pml, a model of the lease protocol, in every state that it can reach.
package model
