package source

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	maxFileBytes  = 4 << 20 // a ConfigMap holds 1 MiB
	maxTotalBytes = 16 << 20
	// maxEntries is how many files and directories one scan may meet.
	maxEntries = 10_000
	// maxIndicators bounds the memory for parsing one file. A descriptor with a limit has six to ten.
	maxIndicators = 300_000
	// maxValues is how many keys and values all files may have, with their aliases written out.
	// A descriptor with a limit has eleven. A long text counts once more for each bytesPerValue.
	maxValues     = 1_000_000
	bytesPerValue = 64
	// maxNesting is of lists, mappings and aliases. A level of descriptors takes two.
	maxNesting = 256
	// maxWarnings is how many are logged for one load.
	maxWarnings = 20
)

// checkIndicators refuses a text that would be too large as a tree, before it is parsed. A node
// takes about 200 bytes, and the characters that are counted here bring at most two each.
func checkIndicators(text string) error {
	count := 0
	for i := range len(text) {
		// A dash in a word, as in a UUID, starts no item of a list.
		startsItem := text[i] == '-' && (i+1 == len(text) || text[i+1] <= ' ' || text[i+1] > '~')
		if startsItem || strings.IndexByte(",:?[{", text[i]) >= 0 {
			count++
		}
	}
	if count > maxIndicators {
		return fmt.Errorf("it has more than %d fields and items; split it into several files", maxIndicators)
	}
	return nil
}

// valueBudget is how many values the files of one load may still have.
type valueBudget int

// spend walks a tree through its aliases. One that passes is finite, and can be read with no
// further checks on size.
func (b *valueBudget) spend(n *yaml.Node, depth int) error {
	*b -= valueBudget(1 + len(n.Value)/bytesPerValue)
	switch {
	case *b < 0:
		return errorAt(n, "the files have more than %d values, with their aliases written out", maxValues)
	case depth > maxNesting:
		return errorAt(n, "it is nested more than %d deep, or an anchor contains itself", maxNesting)
	case n.Kind == yaml.AliasNode:
		return b.spend(n.Alias, depth+1)
	}
	for _, child := range n.Content {
		if err := b.spend(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
