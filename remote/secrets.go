package remote

import (
	"context"
	"slices"
)

// SecretMarkSubject names the entry that is in the fleet list for as long as a secret key of a rule
// may be blocked. A block can outlast the rules that made its key secret. As with a network, the
// "#" and the "/" keep any key from passing for it.
func SecretMarkSubject(subjects string) string { return subjects + "#/secret" }

// HasSecretBlocks reports whether a rule may have blocks from a time when its keys were secret.
func (s *Store) HasSecretBlocks(ctx context.Context, rule string) (bool, error) {
	reply, err := s.List(ctx, ListCall{Lookups: []string{SecretMarkSubject(Subject(rule, ""))}})
	return slices.ContainsFunc(reply.Entries, func(e Entry) bool { return e.Ends > reply.Now }), redact(err)
}
