package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"
)

// variableFor returns the environment variable that stands in for a flag.
func variableFor(flag string) string {
	return "ALLOT_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// fromEnvironment reports whether a flag is left to its variable. An empty variable is not set.
func fromEnvironment(flags *pflag.FlagSet, flag string) bool {
	return !flags.Changed(flag) && os.Getenv(variableFor(flag)) != ""
}

// origin names where a flag's value came from, for an error: the flag or its variable.
func origin(flags *pflag.FlagSet, flag string) string {
	if fromEnvironment(flags, flag) {
		return "$" + variableFor(flag)
	}
	return "--" + flag
}

// blame puts a flag's origin before an error about its value.
func blame(flags *pflag.FlagSet, flag string, err error) error {
	return fmt.Errorf("%s: %s", origin(flags, flag), strings.TrimPrefix(err.Error(), "allot: "))
}

// readEnvironment gives each flag that is not on the command line the value of its variable.
//
// Other ALLOT_ variables are ignored, not refused: for a Service named allot, Kubernetes sets
// ALLOT_PORT, ALLOT_SERVICE_HOST and more. For the same reason no flag may be named "port".
func readEnvironment(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name == "help" || !fromEnvironment(flags, flag.Name) {
			return
		}
		value := os.Getenv(variableFor(flag.Name))
		if flag.Value.Set(value) != nil {
			errs = append(errs, fmt.Errorf("%s is %q; want %s", origin(flags, flag.Name), value, wanted(flag)))
		}
	})
	return errors.Join(errs...)
}

// wanted describes the values that a flag takes.
func wanted(flag *pflag.Flag) string {
	switch flag.Value.Type() {
	case "bool":
		return "true or false"
	case "int":
		return "a whole number"
	case "duration":
		return "a duration such as " + flag.DefValue
	}
	syntax, _ := pflag.UnquoteUsage(flag)
	return syntax
}
