// Package faults holds only tests. They take the public API through what happens
// to Redis in production: outages, failover, resharding and loss of data.
package faults
