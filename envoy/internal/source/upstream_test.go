package source

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
)

// TestUpstreamConfigurations checks our verdicts on the files of a checkout of
// github.com/envoyproxy/ratelimit, whose path is in RATELIMIT_SOURCE.
func TestUpstreamConfigurations(t *testing.T) {
	checkout := os.Getenv("RATELIMIT_SOURCE")
	if checkout == "" {
		t.Skip("RATELIMIT_SOURCE is not set")
	}
	const unit, integration, examples = "test/config", "test/integration/runtime/current/ratelimit", "examples/ratelimit/config"
	for _, c := range []struct {
		dir, names string
		merge      bool
		cause      string // empty if the files are valid together
	}{
		{dir: unit, names: "basic_config"},
		{dir: unit, names: "wildcard"},
		{dir: unit, names: "share_threshold"},
		{dir: unit, names: "shadowmode_config"},
		{dir: unit, names: "metadata"},
		{dir: unit, names: "merge_domain_key1 merge_domain_key2", merge: true},
		{dir: integration, names: "reload config/basic config/another config/share_threshold"},
		{dir: examples, names: "config example"},

		{dir: unit, names: "bad_limit_unit", cause: "is not second, minute"},
		{dir: unit, names: "bad_yaml", cause: "not valid YAML"},
		{dir: unit, names: "duplicate_key", cause: "there twice"},
		{dir: unit, names: "empty_domain", cause: "the domain is missing"},
		{dir: unit, names: "empty_key", cause: "has no key"},
		{dir: unit, names: "misspelled_key", cause: "unknown field"},
		{dir: unit, names: "misspelled_key2", cause: "unknown field"},
		{dir: unit, names: "non_map_list", cause: "must be a mapping"},
		{dir: unit, names: "non_string_key", cause: "unknown field"},
		{dir: unit, names: "replaces_empty", cause: "has no name"},
		{dir: unit, names: "replaces_self", cause: "replaces itself"},
		{dir: unit, names: "unlimited_with_unit", cause: "cannot have a unit"},
		{dir: unit, names: "basic_config duplicate_domain", cause: "in another file too"},
		{dir: unit, names: "merge_domain_key1 merge_domain_key2", cause: "in another file too"},
		{dir: unit, names: "merge_domain_key1 merge_domain_key1", merge: true, cause: "there twice"},
	} {
		t.Run(c.names, func(t *testing.T) {
			var s scanner
			for name := range strings.FieldsSeq(c.names) {
				expect.NoError(t, s.addFile(filepath.Join(checkout, c.dir, name+".yaml")))
			}
			loaded, err := parseAll(s.found.files, c.merge, quiet)
			if c.cause != "" {
				expectContains(t, outcome(loaded, err), c.cause)
				return
			}
			expect.NoError(t, err)
			expect.Equal(t, "has rules", len(loaded.Rules()) > 0, true)
		})
	}
}
