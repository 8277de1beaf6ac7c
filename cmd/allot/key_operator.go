package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/allot/allot"
	"github.com/allot/allot/cmd/allot/internal/rollout"
	"github.com/allot/allot/internal/address"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/rules"
)

// operator reads and changes a subject, through a limiter of its own.
type operator struct {
	subject
	*visit
	counters  *allot.Rule
	hasAnchor bool // whether the user gave one

	listed []allot.BlockedKey // as of the last call of records; empty unless the subject has a network
}

// record is one of the subject's keys under one of its limits.
type record struct {
	allot.Check
	isUsed    bool // or cannot be read
	isBlocked bool // by a block of its own, and not only of a network
}

func (o *operator) inspect(ctx context.Context) (*keyState, error) {
	records, err := o.records(ctx)
	if err != nil {
		return nil, err
	}
	if note := o.anchorAdvice(records); note != "" {
		tell("note: " + note)
	}
	if o.file != nil && o.isListed(o.file.Deny) {
		tell("note: the key is on the deny list, which refuses its requests before they meet any rule")
	}
	return o.state(ctx, records)
}

func (o *operator) block(ctx context.Context, length time.Duration) (*keyState, error) {
	if err := o.checkBlockable(ctx); err != nil {
		return nil, err
	}
	var err error
	if o.isNetwork {
		err = o.counters.BlockNetwork(ctx, o.network, length)
	} else {
		err = o.counters.With(o.limits[0]).Block(ctx, o.keys[0], length)
	}
	if err != nil {
		return nil, unconfirmed(err)
	}
	state, err := o.readBack(ctx)
	switch {
	case err != nil:
		return nil, err
	case state.Allowed || state.decision.Reason == allot.Exhausted:
		return state, errors.New("the block was set, but is over already or has been lifted")
	}
	state.Done = "block"
	return state, nil
}

// checkBlockable returns why a block would refuse nobody, or nil.
func (o *operator) checkBlockable(ctx context.Context) error {
	switch {
	case o.unblockable != nil:
		return fmt.Errorf("nothing was blocked: %w", o.unblockable)
	case o.from == "fleet" && o.noNodeHasRule(ctx):
		return fmt.Errorf("nothing was blocked: no running node has rule %q; if one that has it is still to start, give --rules or --limit", o.rule)
	case o.form == nil:
	case o.form.Removed:
		return fmt.Errorf("nothing was blocked: rule %q is no longer in the fleet's rules", o.rule)
	case o.form.Shadow:
		return fmt.Errorf("nothing was blocked: rule %q is a shadow rule, and refuses nobody", o.rule)
	case o.form.HasAllowList:
		if o.isAllowListed(ctx) {
			return errors.New("nothing was blocked: the key is on the allow list, so its requests meet no rule")
		}
		tell("note: requests on the allow list meet no rule, and so pass a block")
	}
	return nil
}

// noNodeHasRule reports whether nodes are running, and each is known to lack the rule, as after a
// deploy that has dropped it.
func (o *operator) noNodeHasRule(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	summaries, _ := o.store.Summaries(ctx) // without them, nothing is known
	for _, text := range summaries {
		var node summary.Node
		if json.Unmarshal(text, &node) != nil || !node.Roster.Lacks(o.rule) {
			return false
		}
	}
	return len(summaries) > 0
}

// isAllowListed goes by the file, or else by the rules in force. It reports false if those cannot
// be had, as when they are set in code.
func (o *operator) isAllowListed(ctx context.Context) bool {
	if o.request == nil && !o.isNetwork {
		return false
	}
	if o.file != nil {
		return o.isListed(o.file.Allow)
	}
	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	inForce, err := rollout.NewFleet(o.client, o.prefix).InForce(ctx)
	if err != nil {
		return false
	}
	c, err := rules.Parse(inForce.Version, []byte(inForce.Text))
	return err == nil && o.isListed(c.Allow)
}

func (o *operator) reset(ctx context.Context) (*keyState, error) {
	records, err := o.records(ctx)
	if err != nil {
		return nil, err
	}
	changed, err := o.clear(ctx, records)
	if err != nil {
		return nil, unconfirmed(err)
	}
	state, err := o.readBack(ctx)
	if err != nil {
		return nil, err
	}
	if changed {
		state.Done = "reset"
	}
	switch {
	case state.BlockedNetwork != "":
		return state, fmt.Errorf("it stays blocked with the network %s; to lift that, reset the network", state.BlockedNetwork)
	case !changed:
		return state, o.nothingToReset(records)
	case state.decision.Reason == allot.Blocked:
		return state, errors.New("the key was reset, but has been blocked again")
	case state.decision.Reason == allot.Exhausted && state.Capacity > 0:
		tell("note: the key was reset, and has used up its limit again since")
	}
	return state, nil
}

// clear resets the records that are used, and lifts the subject's own blocks. It reports whether
// there was any of these.
func (o *operator) clear(ctx context.Context, records []record) (changed bool, err error) {
	for _, n := range o.blockedNetworks(o.network) {
		if n.Prefix != o.network && n.Prefix != o.typedNetwork {
			continue
		}
		if err := o.counters.BlockNetwork(ctx, n.Prefix, 0); err != nil {
			return changed, err
		}
		changed = true
	}
	for _, r := range records {
		if !r.isUsed && !r.isBlocked {
			continue
		}
		if err := r.Rule.Reset(ctx, r.Key); err != nil {
			return changed, err
		}
		changed = true
	}
	return changed, nil
}

func (o *operator) nothingToReset(records []record) error {
	var why string
	switch {
	case len(records) == 0:
		why = "that network has no block of its own; \"allot blocks\" lists those that do"
	case !slices.ContainsFunc(o.limits, func(l allot.Limit) bool { return l.Kind() != allot.KindUnlimited }):
		why = "the key is not blocked, and is unlimited, so it keeps no count"
	default:
		why = "the key is not blocked, and has no usage under any limit from the " + o.from + "; " +
			cmp.Or(o.anchorAdvice(records), `"allot top" shows the keys in use`)
	}
	return errors.New("nothing to reset: " + why)
}

// anchorAdvice says that the key's usage may be under an anchor which the fleet list lacks, if it may.
func (o *operator) anchorAdvice(records []record) string {
	if o.hasAnchor || !o.hasCalendar() || len(records) == 0 || slices.ContainsFunc(records, func(r record) bool { return r.isUsed }) {
		return ""
	}
	return "if the key has a billing day of its own and has used under half of its limit, give that with --from"
}

// records reads each key under each limit, in their order.
func (o *operator) records(ctx context.Context) (records []record, err error) {
	if o.network.IsValid() {
		if o.listed, err = blocksOf(ctx, o.lim, o.rule); err != nil {
			return nil, err
		}
	}
	for _, key := range o.keys {
		checks := make([]allot.Check, len(o.limits))
		for i, limit := range o.limits {
			checks[i] = allot.Check{Rule: o.counters.With(limit), Key: key}
		}
		usages, err := o.lim.Usage(ctx, checks...)
		if errors.Is(err, allot.ErrUnavailable) { // unless Redis is away, a record is damaged or being restored
			err = o.ping(ctx)
		}
		if err != nil {
			return nil, err
		}
		for i, check := range checks {
			r := record{Check: check, isUsed: true}
			if usages != nil {
				r.isUsed, r.isBlocked = usages[i].Used > 0, !usages[i].BlockedUntil.IsZero() && !o.isOnlyInNetwork(key)
			}
			records = append(records, r)
		}
	}
	return records, nil
}

// readBack returns the state after a change.
func (o *operator) readBack(ctx context.Context) (state *keyState, err error) {
	records, err := o.records(ctx)
	if err == nil {
		state, err = o.state(ctx, records)
	}
	if err != nil {
		return nil, fmt.Errorf("the key cannot be read back: %s", strings.TrimPrefix(err.Error(), "allot: "))
	}
	return state, nil
}

// state returns what the subject's requests meet. Redis does not know which limit a key is under, but
// the key is under one of those whose records it has used. The worst of those comes first.
func (o *operator) state(ctx context.Context, records []record) (*keyState, error) {
	used := slices.DeleteFunc(slices.Clone(records), func(r record) bool { return !r.isUsed })
	if len(records) == 0 || o.isNetwork && !o.network.IsSingleIP() && len(used) == 0 && !records[0].isBlocked {
		return o.networkState(), nil
	}

	if len(used) == 0 {
		key := o.keys[0]
		if i := slices.IndexFunc(records, func(r record) bool { return r.isBlocked }); i >= 0 {
			key = records[i].Key
		}
		records = slices.DeleteFunc(slices.Clone(records), func(r record) bool { return r.Key != key })
	} else {
		records = used
	}
	answers, err := o.peekAll(ctx, records)
	if err != nil {
		return nil, err
	}
	if len(used) > 0 {
		slices.SortStableFunc(answers, func(a, b answer) int {
			return cmp.Or(cmp.Compare(b.RetryAfter, a.RetryAfter), cmp.Compare(a.Remaining, b.Remaining))
		})
	}
	state := &keyState{Rule: o.rule, Key: o.show(answers[0].key), LimitFrom: o.from, limitState: newLimitState(answers[0].Decision)}
	if answers[0].Reason == allot.Blocked {
		networks := o.blockedNetworks(o.network, address.Network(answers[0].key))
		if len(networks) > 0 && !o.ownBlockEnd(answers[0].key).After(networks[0].until) {
			state.BlockedNetwork = networks[0].String()
		}
		return state, nil
	}
	for _, other := range answers[1:] {
		state.Others = append(state.Others, newLimitState(other.Decision))
	}
	return state, nil
}

// networkState returns the state of the subject's network as a whole.
func (o *operator) networkState() *keyState {
	networks := o.blockedNetworks(o.network)
	state := &keyState{Rule: o.rule, Key: o.network.String(), IsNetwork: true, LimitFrom: o.from}
	d := allot.Decision{Allowed: true}
	if i := slices.IndexFunc(networks, func(n blockedNetwork) bool { return contains(n.Prefix, o.network) }); i >= 0 {
		left := time.Until(networks[i].until)
		d, state.BlockedNetwork = allot.Decision{Reason: allot.Blocked, RetryAfter: left, ResetAfter: left}, networks[i].String()
	}
	state.limitState = newLimitState(d)
	return state
}

// answer is what a request for a key would get.
type answer struct {
	allot.Decision
	key string
}

// peekAll refuses the answers that an outage policy would give.
func (o *operator) peekAll(ctx context.Context, records []record) (answers []answer, err error) {
	for _, r := range records {
		d, err := r.Rule.Peek(ctx, r.Key)
		if err == nil && d.Source == allot.FromFallback {
			err = cmp.Or(o.ping(ctx), errors.New(`the server answers, but not about this key; if that lasts, its record is damaged, and "allot reset" clears it`))
		}
		if err != nil {
			return nil, err
		}
		answers = append(answers, answer{d, r.Key})
	}
	return answers, nil
}

func (o *operator) ping(ctx context.Context) error {
	if err := o.lim.Ping(ctx); !errors.Is(err, allot.ErrEvicts) {
		return err
	}
	return nil
}

// blockedNetwork is a network of the rule, and the end of its block.
type blockedNetwork struct {
	netip.Prefix
	until time.Time
}

// blockedNetworks returns those that overlap any of the given ones, the longest block first.
func (o *operator) blockedNetworks(overlapping ...netip.Prefix) (networks []blockedNetwork) {
	for _, b := range o.listed {
		if network := address.Network(b.Key); b.IsNetwork && slices.ContainsFunc(overlapping, network.Overlaps) {
			networks = append(networks, blockedNetwork{network, b.Until})
		}
	}
	slices.SortFunc(networks, func(a, b blockedNetwork) int { return b.until.Compare(a.until) })
	return networks
}

// isOnlyInNetwork reports whether a key is in a blocked network, and has no block of its own.
func (o *operator) isOnlyInNetwork(key string) bool {
	return len(o.blockedNetworks(o.network, address.Network(key))) > 0 && o.ownBlockEnd(key).IsZero()
}

// ownBlockEnd is zero if a key has no block of its own among those listed.
func (o *operator) ownBlockEnd(key string) time.Time {
	for _, b := range o.listed {
		if !b.IsNetwork && b.Key == key {
			return b.Until
		}
	}
	return time.Time{}
}

func unconfirmed(err error) error {
	return fmt.Errorf("the change is not confirmed: %s", strings.TrimPrefix(err.Error(), "allot: "))
}
