// Package remote is everything allot does with Redis. It is a part of the library, not its
// API, and may change in any release. What it stores is described in docs/redis.md.
//
// It has two layers:
//
//   - A [Store] speaks to Redis through any go-redis client. It knows the names of keys, the
//     Lua scripts and their encoding, and which server holds what. Its methods block.
//   - A [Link] is a node's use of a Store. It gathers concurrent calls into pipelines, judges
//     each server's health, sends the heartbeats, carries notices between nodes, and finds out
//     what became of calls whose replies were lost. Callers wait for it within a [Budget].
package remote
