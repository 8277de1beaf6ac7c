package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/address"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/remote"
)

// blockList is what "allot blocks" prints.
type blockList struct {
	Blocks []listedBlock `json:"blocks"`
}

type listedBlock struct {
	Rule      string    `json:"rule"`
	Key       string    `json:"key"`
	IsNetwork bool      `json:"is_network"`
	Until     time.Time `json:"until"`
}

func blocksCommand() *cobra.Command {
	var fleet fleetFlags
	var rule string
	cmd := &cobra.Command{
		Use: "blocks", Short: "List the keys and networks that are blocked or banned", Args: onlyFlags,
		Example: `  allot blocks
  allot blocks --rule login --json`,
	}
	fleet.add(cmd)
	cmd.Flags().StringVar(&rule, "rule", "", "list only the blocks of the rule with this `name`")
	unmask := cmd.Flags().Bool("unmask-unknown", false, "show keys that may be secrets: of rules that no node has published, or whose keys used to be secret")
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		list, err := listBlocks(cmd.Context(), &fleet, rule, *unmask)
		switch {
		case err != nil:
			return hint(err)
		case *asJSON:
			return printJSON(list)
		}
		return list.print()
	}
	return cmd
}

// listBlocks returns the blocks of a rule, or of all for "", with secret keys masked.
func listBlocks(ctx context.Context, fleet *fleetFlags, rule string, unmaskUnknown bool) (blockList, error) {
	list := blockList{Blocks: []listedBlock{}}
	v, err := fleet.visit()
	if err != nil {
		return list, err
	}
	defer v.close()
	blocks, err := blocksOf(ctx, v.lim, rule)
	if err != nil {
		return list, err
	}

	ctx, cancel := context.WithTimeout(ctx, redisPatience)
	defer cancel()
	if rule != "" && len(blocks) == 0 {
		limit, err := publishedLimit(ctx, v.store, rule)
		if err == nil && limit == nil {
			err = fmt.Errorf("the fleet %q has no blocks of a rule named %q, and no node has published one; check the name and --prefix", fleet.prefix, rule)
		}
		return list, err
	}
	if len(blocks) == 0 {
		nodes, err := v.store.Summaries(ctx)
		if err == nil && len(nodes) == 0 {
			tell(fmt.Sprintf("note: no node runs with the prefix %q", fleet.prefix))
		}
		return list, err
	}
	var secrecy blockSecrecy
	hasMaskedUnknown := false
	for i, b := range blocks {
		if i == 0 || b.Rule != blocks[i-1].Rule {
			if secrecy, err = secrecyOfBlocks(ctx, v.store, b.Rule); err != nil {
				return list, err
			}
		}
		switch {
		case b.IsNetwork:
		case secrecy == secretBlocks:
			b.Key = summary.Masked.ShowStored(b.Key)
		case secrecy == unknownBlocks && !unmaskUnknown && !address.Network(b.Key).IsValid():
			b.Key, hasMaskedUnknown = summary.Masked.ShowStored(b.Key), true
		}
		list.Blocks = append(list.Blocks, listedBlock{b.Rule, b.Key, b.IsNetwork, b.Until.UTC().Round(time.Second)})
	}
	if hasMaskedUnknown {
		tell("note: keys are masked where no node has published their rule, or its keys used to be secret; --unmask-unknown shows them")
	}
	return list, nil
}

// blockSecrecy is whether the blocked keys of a rule are secret.
type blockSecrecy int

const (
	unknownBlocks blockSecrecy = iota // no node has published the rule, or its keys used to be secret
	secretBlocks
	openBlocks
)

func secrecyOfBlocks(ctx context.Context, store *remote.Store, rule string) (blockSecrecy, error) {
	limit, err := publishedLimit(ctx, store, rule)
	switch {
	case err != nil || limit == nil:
		return unknownBlocks, err
	case limit.Keys != summary.Open:
		return secretBlocks, nil
	}
	if wereSecret, err := store.HasSecretBlocks(ctx, rule); err != nil || wereSecret {
		return unknownBlocks, err
	}
	return openBlocks, nil
}

// blocksOf returns the blocks of a rule, or of all for "", in the order of their rules and keys.
func blocksOf(ctx context.Context, lim *allot.Limiter, rule string) ([]allot.BlockedKey, error) {
	blocks, err := lim.Blocks(ctx)
	if err != nil || rule == "" {
		return blocks, err
	}
	listed, _ := remote.ReadSubject(remote.Subject(rule, "")) // a long name is listed as its digest
	blocks = slices.DeleteFunc(blocks, func(b allot.BlockedKey) bool { return b.Rule != listed })
	for i := range blocks {
		blocks[i].Rule = rule
	}
	return blocks, nil
}

func (l blockList) print() error {
	if len(l.Blocks) == 0 {
		_, err := fmt.Println("Nothing is blocked.")
		return err
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "RULE\tKEY\tUNTIL\tLEFT")
	for _, b := range l.Blocks {
		key := strconv.Quote(b.Key)
		if b.IsNetwork {
			key = "network " + b.Key
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", inert(b.Rule), key, b.Until.Format(time.RFC3339), max(time.Until(b.Until), time.Second).Round(time.Second))
	}
	return table.Flush()
}
