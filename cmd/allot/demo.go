package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/demo"
	"github.com/allot/allot/cmd/allot/internal/target"
)

func demoCommand() *cobra.Command {
	var url string
	var length time.Duration
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Draw a small fleet going through calm, a flood, an outage and recovery",
		Long: `Draw a small fleet going through calm, a flood, an outage and recovery.

It needs nothing installed. With --redis it touches only keys under a prefix of
its own, and the outage cuts only its own connections.`,
		Args: onlyFlags,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if length < demo.MinLength || length > demo.MaxLength {
				return fmt.Errorf("--duration is %v; want %v to %v", length, demo.MinLength, demo.MaxLength)
			}
			redis, err := target.Open(cmd.Context(), url, "allot-demo")
			if err != nil {
				return err
			}
			defer redis.Close()
			result, err := demo.Run(cmd.Context(), redis, length, demo.NewScreen(os.Stdout))
			if err != nil {
				return err
			}
			return verdict(result)
		},
	}
	redisFlag(cmd, &url)
	cmd.Flags().DurationVar(&length, "duration", 10*time.Second, "length of the four phases together")
	return cmd
}
