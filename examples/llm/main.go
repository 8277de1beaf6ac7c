// Command llm is a gateway to a language model. Tenants share the provider's limits by priority
// and weight, and each has slots and an allowance of its own. gateway.go has the part to copy.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/allot/allot"
	"github.com/allot/allot/examples/internal/example"
)

func main() { example.Main(story) }

var errOverloaded = errors.New("the model is overloaded")

// streams is a model that thinks for some time, and then replies in chunks of 60 tokens.
func streams(thinks time.Duration, chunks int) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		time.Sleep(thinks)
		for range chunks {
			if !yield(60, nil) {
				return
			}
		}
	}
}

func fails(yield func(int64, error) bool) { yield(0, errOverloaded) }

func story(ctx context.Context, lim *allot.Limiter, out io.Writer) error {
	g, err := newGateway(lim)
	if err != nil {
		return err
	}
	const beat = 100 * time.Millisecond
	var calls errgroup.Group
	var telling sync.Mutex
	fmt.Fprintln(out, "Each tenant has 2 calls at a time, and 1000 tokens of replies.")
	for _, step := range []struct { // one starts at each beat
		what string
		call
	}{
		{"acme's first chat", call{"acme", interactive, 200, streams(6*beat, 2)}},
		{"acme's second chat", call{"acme", interactive, 200, streams(10*beat, 2)}},
		{"acme's batch job, which waited longest", call{"acme", batch, 5000, streams(beat, 5)}},
		{"acme's third chat, which waited for a slot", call{"acme", interactive, 200, streams(beat, 1)}},
		{"bolt's chat, while acme's calls wait", call{"bolt", interactive, 200, fails}},
		{"bolt's essay", call{"bolt", batch, 200, streams(8*beat, 50)}},
	} {
		calls.Go(func() error {
			sent, err := g.complete(ctx, step.call)
			telling.Lock()
			defer telling.Unlock()
			switch {
			case err == nil:
				fmt.Fprintf(out, "%s: %d tokens\n", step.what, sent)
			case errors.Is(err, errOverloaded), errors.Is(err, errCutOff): // part of the story
				fmt.Fprintf(out, "%s: %d tokens, then %v\n", step.what, sent, err)
			default:
				return err
			}
			return nil
		})
		time.Sleep(beat)
	}
	return calls.Wait()
}
