package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/allot/allot/cmd/allot/internal/target"
)

const (
	passwordFileFlag  = "redis-password-file"
	passwordFileUsage = "the `FILE` with Redis's password, which is read for each new connection"
)

// addPasswordFile gives a command that has a Redis of its own, and so reads no variables,
// a flag that puts a password file into url.
func addPasswordFile(cmd *cobra.Command, url *string) {
	path := cmd.Flags().String(passwordFileFlag, "", passwordFileUsage)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *path == "" {
			return nil
		}
		if *url == "" {
			return errors.New("--" + passwordFileFlag + " needs --redis")
		}
		*url = target.WithPasswordFile(*url, *path)
		return nil
	}
}
