// Package allot holds a whole fleet of processes to one rate limit, at the speed
// of a local one.
//
// A [Limiter] joins a process, or node, to the fleet through Redis. A [Rule] is a
// named [Limit] that applies to each key by itself. Most programs need only
// [New], [Limiter.Rule] and [Rule.Allow].
//
// A request is answered in the first of these ways that can:
//
//  1. From a lease. A key that is busy, or in steady use and far from its limit, has
//     tokens leased to the node in batches, and spends them with one atomic operation.
//  2. From memory, if the key is known to be exhausted.
//  3. By Redis, which grants exactly the cost. Concurrent calls share a pipeline.
//  4. From the node's share of the limit, if Redis is away.
//
// While Redis answers, the fleet never admits more than one exact limiter would.
package allot
