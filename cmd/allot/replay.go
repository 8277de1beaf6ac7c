package main

import "github.com/spf13/cobra"

func replayCommand() *cobra.Command {
	return &cobra.Command{
		Use: "replay RULES LOG...", Short: "Show whom rules would refuse, on access logs", Args: cobra.MinimumNArgs(2),
	}
}
