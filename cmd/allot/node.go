package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/fleet"
)

const nodeCommandName = "node"

// nodeCommand is what "allot load" runs for each node. Ctrl-C reaches it too,
// but it leaves when its parent says so, or is gone.
func nodeCommand() *cobra.Command {
	return &cobra.Command{
		Use:    nodeCommandName,
		Hidden: true,
		Args:   onlyFlags,
		RunE: func(*cobra.Command, []string) error {
			log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
			return fleet.Serve(os.Stdin, os.Stdout, log)
		},
	}
}
