package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/top"
)

func topCommand() *cobra.Command {
	var fleet fleetFlags
	cmd := &cobra.Command{
		Use: "top", Short: "Watch a fleet: its rules, hottest keys, nodes and Redis", Args: onlyFlags,
		Long: `Watch a fleet: its rules, hottest keys, nodes and Redis. Press q to quit.

To see who is being refused, give --sort denials, or press s. A key that is made
from a credential is shown as its mask.

With --once or --json, or when the output is not a terminal, it prints one reading.`,
	}
	fleet.add(cmd)
	once, asJSON := cmd.Flags().Bool("once", false, "print one picture, as plain text"), jsonFlag(cmd)
	order := top.ByRequests
	cmd.Flags().Var(&order, "sort", "what comes first among rules and keys: the most requests, or denials")
	completeWords(cmd, "sort", string(top.ByRequests), string(top.ByDenials))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := fleet.client()
		if err != nil {
			return err
		}
		defer client.Close()
		reader := top.NewReader(client, fleet.prefix)
		read := func(ctx context.Context) (top.Fleet, error) {
			f, err := reader.Read(ctx)
			return f, hint(err)
		}
		if !*once && !*asJSON && top.CanWatch(os.Stdout) {
			return top.Watch(cmd.Context(), fleet.prefix, order, read, os.Stdin, os.Stdout)
		}
		f, err := read(cmd.Context())
		switch {
		case err != nil:
			return fmt.Errorf("cannot read Redis: %w", err)
		case *asJSON:
			return printJSON(f.Sorted(order))
		}
		_, err = fmt.Print(f.Sorted(order))
		return err
	}
	return cmd
}
