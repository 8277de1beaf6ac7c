package top

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
)

// Version is a version of the rules, and how many nodes have it in force.
type Version struct {
	Version string `json:"version"`
	Nodes   int    `json:"nodes"`
}

// versionsOf returns the versions that nodes have, the commonest first. A node without a rule set has none.
func versionsOf(nodes []Node) []Version {
	counts := map[string]int{}
	for _, n := range nodes {
		if n.Summary != nil && n.Summary.RulesVersion != "" {
			counts[n.Summary.RulesVersion]++
		}
	}
	versions := []Version{}
	for _, version := range slices.Sorted(maps.Keys(counts)) {
		versions = append(versions, Version{version, counts[version]})
	}
	slices.SortStableFunc(versions, func(a, b Version) int { return cmp.Compare(b.Nodes, a.Nodes) })
	return versions
}

// versionLines says which rules are in force, if any node has a rule set.
func (f Fleet) versionLines() []line {
	var parts []string
	for _, v := range f.Versions {
		parts = append(parts, fmt.Sprintf("%s on %s", name(v.Version), english.Plural(v.Nodes, "node", "")))
	}
	switch len(parts) {
	case 0:
		return nil
	case 1:
		return []line{{{text: "Rules: version " + parts[0]}}}
	}
	return []line{{{"Rules differ between nodes: " + strings.Join(parts, ", "), amber}}}
}

// versionCell shows a node's version, which stands out unless it is the commonest.
func (f Fleet) versionCell(version string) cell {
	switch {
	case version == "":
		return cell{text: "-"}
	case version != f.Versions[0].Version:
		return cell{name(version), amber}
	}
	return cell{text: name(version)}
}
