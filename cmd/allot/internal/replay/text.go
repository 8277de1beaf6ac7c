package replay

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/allot/allot/cmd/allot/internal/terminal"
)

// longestKey is how many characters of a key a table shows.
const longestKey = 80

// section is a row of the first table, and the tables of its keys.
type section struct {
	name  string
	rule  Rule
	limit string
}

func (r *Report) sections() (all []section) {
	for _, rule := range r.Rules {
		name := rule.Name
		if rule.Shadow {
			name += " (shadow)"
		}
		all = append(all, section{name, rule, rule.Limit})
	}
	if r.DenyList != nil {
		all = append(all, section{"(deny list)", Rule{Refusals: *r.DenyList}, "-"})
	}
	if r.BadRequests != nil {
		all = append(all, section{"(bad requests)", Rule{Refusals: *r.BadRequests}, "-"})
	}
	return all
}

// WriteText writes the report for a terminal.
func (r *Report) WriteText(out io.Writer) error {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, r.headline())
	if c := r.Against; c != nil {
		fmt.Fprintf(w, "The old rules refuse %s: %s newly refused, %s no longer\n",
			humanize.Comma(c.RefusedBefore), humanize.Comma(c.NewlyRefused), humanize.Comma(c.NoLongerRefused))
	}
	if r.Unreadable > 0 {
		fmt.Fprintln(w, r.DescribeUnreadable())
	}

	fmt.Fprintln(w, "\nRULE\tLIMIT\tREQUESTS\tREFUSED\tKEYS\tKEYS REFUSED\tLOWEST LIMIT FOR <0.1% OF KEYS")
	sections := r.sections()
	for _, s := range sections {
		s.writeRow(w)
	}
	for _, s := range sections {
		if r.Against == nil || s.rule.Shadow {
			s.writeKeys(w, "refused most", s.rule.Refused, s.rule.MostRefused)
		} else {
			s.writeKeys(w, "newly refused most", s.rule.NewlyRefused, s.rule.MostNewlyRefused)
		}
	}
	if len(r.Warnings) > 0 {
		fmt.Fprintln(w)
	}
	for _, warning := range r.Warnings {
		fmt.Fprintf(w, "Warning: %s.\n", terminal.Escape(warning))
	}
	return w.Flush()
}

func (r *Report) headline() string {
	return fmt.Sprintf("%s, %s refused, from %s to %s", counted(r.Requests, "request"), share(r.Refused, r.Requests),
		r.From.Format(time.DateTime), r.To.Format(time.DateTime+" -0700"))
}

// DescribeUnreadable counts the lines that could not be read, and shows the first. There must be one.
func (r *Report) DescribeUnreadable() string {
	f := r.FirstUnreadable
	return terminal.Escape(fmt.Sprintf("%s of %s lines could not be read. The first is %s:%d, as %s: %s",
		humanize.Comma(r.Unreadable), humanize.Comma(r.Lines), f.Log, f.Line, f.Reason, f.Text))
}

func (s section) writeRow(w io.Writer) {
	r := s.rule
	refused, keys, refusedKeys, lowest := share(r.Refused, r.Requests), humanize.Comma(r.Keys), share(r.RefusedKeys, r.Keys), "-"
	if r.Estimated {
		keys = "about " + keys
	}
	if r.Lowest != nil {
		lowest = withBurst(r.Lowest.Limit, r.Lowest.Burst)
	}
	if r.NotReplayed && r.Refused == 0 {
		refused, refusedKeys = "not replayed", "-"
	}
	if len(r.Lacks) > 0 {
		refused += terminal.Escape(", log lacks " + strings.Join(r.Lacks, " and "))
	}
	fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", s.name, s.limit, humanize.Comma(r.Requests), refused, keys, refusedKeys, lowest)
}

func (s section) writeKeys(w io.Writer, title string, total int64, keys []Key) {
	if len(keys) == 0 {
		return
	}
	fmt.Fprintf(w, "\n%s: %s, of %s in all\n  KEY\tREFUSED\tFIRST\tLAST\tWORST MINUTE\n", s.name, title, humanize.Comma(total))
	const day, minute = "Jan _2 ", "15:04"
	for _, k := range keys {
		fmt.Fprintf(w, "  %s\t%s\t%s\t%s\t%s (%s)\n", s.showKey(k.Key), humanize.Comma(k.Refused),
			k.First.Format(day+time.TimeOnly), k.Last.Format(day+time.TimeOnly), k.WorstMinute.Format(day+minute), humanize.Comma(k.InWorstMinute))
	}
}

func (s section) showKey(key string) string {
	switch runes := []rune(key); {
	case s.rule.isGlobal:
		return "(all requests)"
	case isMissing(key):
		return "(missing)"
	case len(runes) > longestKey:
		key = string(runes[:longestKey]) + "..."
	}
	return terminal.Escape(key)
}

// counted returns a count with its noun, as in "1 request" and "2,000 requests".
func counted(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// share returns a count with its percentage of a whole.
func share(part, whole int64) string {
	switch percent := 100 * float64(part) / float64(max(whole, 1)); {
	case part == 0:
		return "0"
	case percent < 0.01:
		return humanize.Comma(part) + " (<0.01%)"
	default:
		return fmt.Sprintf("%s (%.2f%%)", humanize.Comma(part), percent)
	}
}
