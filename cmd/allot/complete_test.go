package main

import (
	"strings"
	"testing"
)

func TestCompletion(t *testing.T) {
	t.Parallel()
	// The last line is cobra's directive: 4 is no files, 8 is files with these extensions.
	for line, want := range map[string]string{
		"load --shape":        "steady spikes flood even :4",
		"load --svg":          "svg :8",
		"load --rate":         ":4",
		"block a b --kind":    "token-bucket leaky-bucket cooldown fixed-window sliding-window calendar quota :4",
		"rules check a.yaml":  "yaml yml :8",
		"rules explain a.yml": "ip= path= method= host= header: query: :6",
		"reset --rules " + writeFile(t, loginRules): "global login :4",
	} {
		stdout, _ := start(t, "__complete "+line, "").end(0)
		if got := strings.Join(strings.Fields(stdout), " "); got != want {
			t.Errorf("%q: got %q, want %q", line, got, want)
		}
	}
}
