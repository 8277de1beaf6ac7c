package main

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allot/allot/cmd/allot/internal/limitspec"
	"github.com/allot/allot/cmd/allot/internal/top"
	"github.com/allot/allot/rules"
)

var (
	rulesExtensions = []string{"yaml", "yml"}
	attributeNames  = []string{"ip=", "path=", "method=", "host=", "header:", "query:"}

	// shellSafe matches a word that no shell expands. Keys are chosen by a service's clients.
	shellSafe = regexp.MustCompile(`^[\w/:.][\w/:.@=+-]*$`)
)

// completeWords has the shell offer these values for a flag.
func completeWords(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func kindNames() []string {
	return strings.Split(strings.Replace(limitspec.Kinds, " or ", ", ", 1), ", ")
}

// completeRulesFiles offers rules files for the first n arguments, and then words to which
// the user adds a value.
func completeRulesFiles(n int, then ...string) cobra.CompletionFunc {
	return func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		if len(args) < n {
			return rulesExtensions, cobra.ShellCompDirectiveFilterFileExt
		}
		return then, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
	}
}

// completeOnlyWhatFits stops the shell from offering file names, in cmd and below it,
// except for a flag whose help calls its value a file.
func completeOnlyWhatFits(cmd *cobra.Command) {
	cmd.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if value, _ := pflag.UnquoteUsage(flag); strings.EqualFold(value, "file") && flag.Annotations[cobra.BashCompFilenameExt] == nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault))
		}
	})
	for _, sub := range cmd.Commands() {
		completeOnlyWhatFits(sub)
	}
}

// complete offers the rules of the --rules file or of the running fleet, and then a rule's hot keys.
func (f *subjectFlags) complete(cmd *cobra.Command, args []string, typed string) (words []string, _ cobra.ShellCompDirective) {
	switch {
	case len(args) == 0 && f.rules != "":
		if c, err := rules.ReadFile(f.rules); err == nil {
			for _, r := range c.Rules {
				words = append(words, r.Name)
			}
		}
	case len(args) == 0:
		for _, r := range f.fleet.glance(cmd.Context()).Rules {
			words = append(words, r.Name)
		}
	case len(args) == 1:
		for _, k := range f.fleet.glance(cmd.Context()).Keys {
			if k.Rule == args[0] {
				words = append(words, k.Key)
			}
		}
	}
	unfit := func(word string) bool { return !strings.HasPrefix(word, typed) || !shellSafe.MatchString(word) }
	return slices.DeleteFunc(words, unfit), cobra.ShellCompDirectiveNoFileComp
}

// glance reads the fleet if that is quick, and otherwise returns an empty one.
func (f *fleetFlags) glance(ctx context.Context) top.Fleet {
	client, err := f.client()
	if err != nil {
		return top.Fleet{}
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	fleet, _ := top.NewReader(client, f.prefix).Read(ctx)
	return fleet
}
