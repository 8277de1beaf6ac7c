// Package local holds allot's in-memory state and its limit arithmetic. It is a
// part of the library, not its API, and may change in any release.
//
// Nothing here does I/O, starts a goroutine or reads a clock: time is an
// argument. There are two sides:
//
//   - A [Record] is the usage of one key. It answers a [Request] with a
//     [Reply], exactly as its Lua twin in Redis does. A [Table] keeps a bounded
//     number of records for a limiter without Redis; [Shares] and [Overdrafts]
//     keep those that a node answers from while Redis is away, or ahead of it.
//   - A [Snapshot] is what a node remembers of a reply, and a [Lease] is the
//     tokens that it may spend without asking.
package local
