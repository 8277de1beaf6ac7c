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

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/target"
)

const (
	redisVariable = "ALLOT_REDIS"
	// redisPatience is how long a command waits for a fleet's Redis.
	redisPatience = 5 * time.Second
)

// fleetFlags name a running fleet.
type fleetFlags struct{ url, prefix string }

func (f *fleetFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.url, "redis", "", "`URL` of the fleet's Redis: redis[s][+cluster|+sentinel]://... (default $"+redisVariable+")")
	cmd.Flags().StringVar(&f.prefix, "prefix", "allot", "the fleet's key prefix")
}

func (f *fleetFlags) given() bool { return cmp.Or(f.url, os.Getenv(redisVariable)) != "" }

func (f *fleetFlags) client() (redis.UniversalClient, error) {
	if !f.given() {
		return nil, errors.New("name the fleet's Redis with --redis or $" + redisVariable)
	}
	trial, err := allot.NewLocal(allot.WithPrefix(f.prefix))
	if err != nil {
		return nil, err
	}
	defer trial.Close()
	return target.Client(cmp.Or(f.url, os.Getenv(redisVariable)))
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
