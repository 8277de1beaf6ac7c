package remote

import (
	"context"
	"errors"
	"slices"
	"sync"
)

var errReceiptExpired = errors.New("the reply was lost, and the server was away for too long to tell what it said")

// lostCommands is the commands that may have run, but whose replies have not come. Their
// receipts tell, once their servers are back.
type lostCommands struct {
	mu       sync.Mutex
	commands []*Command
}

// add keeps those of commands that have a receipt.
func (l *lostCommands) add(commands ...*Command) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range commands {
		if c.Receipt.Key != "" && !c.claimed.Load() {
			l.commands = append(l.commands, c)
		}
	}
}

// remove takes out and returns the commands that are ready to be looked up.
func (l *lostCommands) remove(ready func(*Command) bool) (removed []*Command) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.commands = slices.DeleteFunc(l.commands, func(c *Command) bool {
		switch {
		case c.claimed.Load() || slices.Contains(removed, c):
		case ready(c):
			removed = append(removed, c)
		default:
			return false
		}
		return true
	})
	return removed
}

// recoverLost finishes the lost commands whose servers are up.
func (k *Link) recoverLost(ctx context.Context) {
	expired := func(c *Command) bool { return k.Clock.Now()-c.sent > c.Receipt.Life-pingTimeout }
	for _, c := range k.lost.remove(expired) {
		if c.Claim() {
			failSteps(c.Steps, errReceiptExpired)
			k.finish(c)
		}
	}
	commands := k.lost.remove(func(c *Command) bool { return k.Up(c.Receipt.Key) })
	if len(commands) == 0 {
		return
	}
	for i, answered := range k.Backend.Lookup(ctx, commands) {
		if answered {
			k.finish(commands[i])
		} else {
			k.lost.add(commands[i])
		}
	}
}
