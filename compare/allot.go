package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/allot/allot"
	"github.com/allot/allot/rules"
)

var (
	// allotMetered has the default options and an OpenTelemetry SDK. It is backed
	// by Redis in every row.
	allotMetered = allotContender("allot", true, oneRule)
	// allotUnmetered shows what the SDK costs.
	allotUnmetered = allotContender("allot, no SDK", false, oneRule)
)

// allotContender has ready add rules to a new node.
func allotContender(name string, metered bool, ready func(*allot.Limiter, limit) (limiter, error)) contender {
	return contender{name: name, keepsTime: true, open: func(client redis.UniversalClient, l limit) (limiter, error) {
		var options []allot.Option
		stopSDK := func() error { return nil }
		if metered {
			sdk := startSDK()
			options, stopSDK = append(options, allot.WithMeterProvider(sdk.provider)), sdk.stop
		}
		node, err := allot.New(client, options...)
		if err != nil {
			return limiter{}, errors.Join(err, stopSDK())
		}
		lim, err := ready(node, l)
		if err != nil {
			return limiter{}, errors.Join(err, stopSDK(), node.Close())
		}
		closeRules := lim.close
		lim.stats, lim.close = node.Stats, func() (err error) {
			if closeRules != nil {
				err = closeRules()
			}
			return errors.Join(err, stopSDK(), node.Close())
		}
		return lim, nil
	}}
}

func oneRule(node *allot.Limiter, l limit) (limiter, error) {
	rule, err := node.Rule("api", allot.TokenBucket(l.n, l.per))
	return limiter{allow: func(ctx context.Context, key string) (bool, allot.Source, error) {
		d, err := rule.Allow(ctx, key)
		return d.Allowed, d.Source, err
	}}, err
}

// allotRuleFile has a file of count rules, and repeats one request that meets
// up to three of them. Its limit must be per second.
func allotRuleFile(count int) contender {
	return allotContender(fmt.Sprint(count, " rules"), true, func(node *allot.Limiter, l limit) (limiter, error) {
		var text strings.Builder
		fmt.Fprintf(&text, "rules:\n- {name: user, by: user, limit: %d/s}\n", l.n)
		if count > 1 {
			fmt.Fprintf(&text, "- {name: all, limit: %d/s}\n", l.n)
		}
		for i := range count - 2 {
			fmt.Fprintf(&text, "- {name: r%d, match: {method: GET, path: '/r%[1]d/{id}'}, by: ip, limit: %d/s}\n", i, l.n)
		}
		config, err := rules.Parse("compare.yaml", []byte(text.String()))
		if err != nil {
			return limiter{}, err
		}
		set, err := rules.New(node, config)
		if err != nil {
			return limiter{}, err
		}
		request := rules.Attributes{"ip": "192.0.2.1", "user": "ann", "method": "GET", "path": fmt.Sprintf("/r%d/7", count/2)}
		return limiter{close: set.Close, allow: func(ctx context.Context, _ string) (bool, allot.Source, error) {
			r, err := set.Allow(ctx, request)
			return r.Allowed, r.Source, err
		}}, nil
	})
}
