package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/target"
)

const (
	redisVariable = "ALLOT_REDIS"
	// redisPatience is how long a command waits for a fleet's Redis.
	redisPatience = 5 * time.Second
)

// fleetFlags name a running fleet. Each has a variable that stands in for it.
type fleetFlags struct {
	url, passwordFile, prefix string

	flags *pflag.FlagSet
}

func (f *fleetFlags) add(cmd *cobra.Command) {
	f.flags = cmd.Flags()
	f.flags.StringVar(&f.url, "redis", "", "`URL` of the fleet's Redis: redis[s][+cluster|+sentinel]://... (default $"+redisVariable+")")
	f.flags.StringVar(&f.passwordFile, passwordFileFlag, "", passwordFileUsage+" (default $"+variableFor(passwordFileFlag)+")")
	f.flags.StringVar(&f.prefix, "prefix", cmp.Or(os.Getenv(variableFor("prefix")), "allot"), "the fleet's key prefix, or $"+variableFor("prefix"))
}

func (f *fleetFlags) given() bool { return f.redisURL() != "" }

// redisURL is empty if no Redis is named. It may hold a password.
func (f *fleetFlags) redisURL() string { return cmp.Or(f.url, os.Getenv(redisVariable)) }

func (f *fleetFlags) client() (redis.UniversalClient, error) {
	if !f.given() {
		return nil, errors.New("name the fleet's Redis with --redis or $" + redisVariable)
	}
	if err := checkOption(f.flags, "prefix", allot.WithPrefix(f.prefix)); err != nil {
		return nil, err
	}
	url, passwordFile := f.redisURL(), f.passwordFile
	if fromEnvironment(f.flags, passwordFileFlag) {
		passwordFile = os.Getenv(variableFor(passwordFileFlag))
	}
	if passwordFile != "" {
		url = target.WithPasswordFile(url, passwordFile)
	}
	client, err := target.Client(url)
	switch {
	case errors.Is(err, target.ErrPasswordFile):
		return nil, blame(f.flags, passwordFileFlag, err)
	case err != nil:
		return nil, blame(f.flags, "redis", err)
	}
	return client, nil
}

// checkOption tries the option that is made from a flag.
func checkOption(flags *pflag.FlagSet, flag string, option allot.Option) error {
	trial, err := allot.NewLocal(option)
	if err != nil {
		return blame(flags, flag, err)
	}
	return trial.Close()
}

// hint adds advice to an error that Redis words obscurely.
func hint(err error) error {
	if err != nil && strings.Contains(err.Error(), "MOVED") {
		return fmt.Errorf("%w; that server is in a cluster, so start its URL with redis+cluster://", err)
	}
	return err
}

func jsonFlag(cmd *cobra.Command) *bool { return cmd.Flags().Bool("json", false, "print JSON") }

// printJSON also escapes what JSON allows in a string but a terminal may obey.
func printJSON[T any](value T) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, r := range string(text) {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Println(out.String())
	return err
}
