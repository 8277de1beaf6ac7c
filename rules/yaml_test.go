package rules_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

// refused checks that a file fails with an error that has the given text.
func refused(t *testing.T, text, want string) {
	t.Helper()
	if _, err := rules.Parse("rules.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.90q: got %v, want %q", text, err, want)
	}
}

func TestZonesThatOnlySomeMachinesHaveAreRefused(t *testing.T) {
	const format = "rules: [{name: a, kind: calendar, limit: 1/d, zone: %q}]"
	for _, zone := range []string{"Local", "localtime", "posixrules", "posix/Europe/Berlin", "right/UTC", "Europe//Berlin", "./UTC", "europe/berlin"} {
		refused(t, fmt.Sprintf(format, zone), "such as Europe/Berlin")
	}
	for _, zone := range []string{"UTC", "Etc/GMT+5", "America/Port-au-Prince", "America/Argentina/Buenos_Aires", "EST5EDT"} {
		expect.Equal(t, zone, parse(t, fmt.Sprintf(format, zone)).Rules[0].Limit.String(), "Calendar 1 per day in "+zone)
	}
}

func TestTagsAreRefused(t *testing.T) {
	for _, list := range []string{
		"[{user: !guest }]", "[{user: !not guest}]", "[{user: ! guest}]", "[{user: &a ! guest}]", "[{user: !!guest }]",
		"[{user: !not [guest]}]", "[!not {user: guest}]", "!not [{user: guest}]", "[{!not user: guest}]",
		"[{user: [ann, !guest ]}]", "[{user: !!binary YW5u}]", "[{<<: !not {user: guest}}]", "[{user: !<tag:x> a}]",
	} {
		refused(t, "rules: []\nallow: "+list, "rules.yaml:2: YAML reads")
	}
	refused(t, "rules:\n  - name: a\n    limit: !env LIMIT", "rules.yaml:3: rule \"a\": YAML reads !env as a tag")
	c := parse(t, "rules: []\nallow: !!seq [{user: !!str 007}, {user: '!guest'}, {user: 'a ! b'}, {user: hi ! there}] # ! so")
	expect.Equal(t, "the list", fmt.Sprint(c.Allow), "[map[user:[007]] map[user:[!guest]] map[user:[a ! b]] map[user:[hi ! there]]]")
}

func TestAnAliasCanBeAKey(t *testing.T) {
	c := parse(t, "rules:\n  - {name: a, by: &who user, &l limit: 1/s}\n  - {name: b, *l : 2/s, match: {*who : ann}}")
	expect.Equal(t, "the rule", fmt.Sprint(c.Rules[1].Match, c.Rules[1].Limit), "map[user:[ann]] TokenBucket 2 per 1s, burst 2")
	refused(t, "rules: [{name: a, by: &who user, limit: 1/s, match: {*who : ann, user: bob}}]", "given twice")
	refused(t, "rules: [{name: a, by: &who [user], limit: 1/s, match: {*who : ann}}]", "a key must be a single name")
}

func TestAMappingsOwnFieldBeatsAMergedOneInAnySpelling(t *testing.T) {
	const format = "rules: [{name: a, limit: 9/s, adapt: {floor: 1, ceiling: 9, %s}}]"
	const wanted, other = ": {from: 10%, over: 1m}", ": {from: 90%, over: 1m}"
	for _, fields := range []string{
		"<<: {warm_up" + other + "}, warm-up" + wanted,
		"Warm Up" + wanted + ", <<: {warm-up" + other + "}",
		"<<: [{warm-up" + wanted + "}, {warm_up" + other + "}]",
	} {
		expect.Equal(t, fields, parse(t, fmt.Sprintf(format, fields)).Rules[0].Adapt.WarmUp.From, 0.1)
	}
	refused(t, fmt.Sprintf(format, "warm-up"+wanted+", warm_up"+other), "given twice")
	expect.Equal(t, "the prefix", parse(t, "{rules: [], ipv6-prefix: 48, <<: {ipv6_prefix: 56}}").IPv6Prefix, 48)
	expect.Equal(t, "attributes that differ by - and _", len(parse(t, "{rules: [], deny: {a-b: x, <<: {a_b: y}}}").Deny[0]), 2)
}

// fill repeats an item until the file has nearly 4 MiB.
func fill(start, item, end string) string {
	return start + strings.Repeat(item, (4<<20-len(start)-len(end))/len(item)) + end
}

func utf16LE(ascii string) string {
	wide := []byte{0xff, 0xfe}
	for _, c := range []byte(ascii) {
		wide = append(wide, c, 0)
	}
	return string(wide)
}

func TestAHugeFileIsRefusedInLittleMemory(t *testing.T) {
	for _, text := range []string{
		fill("[", "a,", "a]"), fill("rules: [", "1,", "1]"), fill("rules: &a !!seq [", "'',", "]"), fill("rules: [", "[],", "]"),
		fill("rules:\n", "- a\n", ""), fill("rules:\r", "-\r", ""), fill("", "- - - - a\n", ""), fill("", "a:\n", ""), fill("", "?\n", ""),
		fill("{", "a,", "}"), fill("[", `"a":1,`, "]"), fill("[", "a: ,", "]"), fill("[", "?a,", "]"), fill("[it's,", "a#,", "]"),
		fill("rules: [&a a,", "*a,", "]"), fill("rules: []\n--- [", "a,", "]"), fill("x: |\n  'a\ny: [", "a,", "]"),
		utf16LE("rules:\n" + strings.Repeat("-\n", 1<<20-9)),
		"rules: [" + strings.Repeat("a,", 190_000) + "]",
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := rules.Parse("rules.yaml", []byte(text))
		runtime.ReadMemStats(&after)
		if megabytes := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || megabytes > 90 {
			t.Errorf("%.30q: allocated %d MB, and got the error %.80v", text, megabytes, err)
		}
	}
}

func TestPunctuationInTextAndCommentsIsNoValue(t *testing.T) {
	for _, text := range []string{
		fill("rules: []\n", "# - [a, b, c, d]: {e, f}\n", ""),
		fill("rules: []\ndeny: {user: \"", `a, \", b: [`, "\"}"),
		fill("rules: []\ndeny: {user: '", `a, '', b: [`, "'}"),
		fill("rules: []\ndeny:\n  user: a ", "b, - [c] ", "d"),
		fill("rules: []\ndeny:\n  user: >-\n", "    - a: [b, c]\n\n", ""),
		"rules: []\ndeny:\n  ip:\n" + strings.Repeat("  - 2001:db8::1 # a,b\n", 180_000),
		"rules: []\ndeny: {ip: [" + strings.Repeat("2001:db8::1, ", 195_000) + "]}",
	} {
		if _, err := rules.Parse("rules.yaml", []byte(text)); err != nil {
			t.Errorf("%.50q: %.200v", text, err)
		}
	}
}
