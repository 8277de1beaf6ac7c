package main

import (
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/allot/allot/internal/limitspec"
)

var rulesExtensions = []string{"yaml", "yml"}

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
