package manual

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/rules"
)

const root = "../../.."

// pages returns the text of each page, by its absolute path.
func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(root + "/docs/*.md")
	expect.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, root+"/README.md") {
		text, err := os.ReadFile(path)
		expect.NoError(t, err)
		path, err = filepath.Abs(path)
		expect.NoError(t, err)
		texts[path] = string(text)
	}
	return texts
}

// snippets calls each for the fenced blocks of a language, with their page and line.
func snippets(t *testing.T, language string, each func(where, code string)) {
	fence, found := regexp.MustCompile("(?s)```"+language+"\n(.*?)```"), 0
	for path, text := range pages(t) {
		for _, at := range fence.FindAllStringSubmatchIndex(text, -1) {
			each(fmt.Sprint(path, ":", strings.Count(text[:at[2]], "\n")+1), text[at[2]:at[3]])
			found++
		}
	}
	if found == 0 {
		t.Fatalf("no %s was found", language)
	}
}

// preamble is what a snippet may take as given.
const preamble = `package manual

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"

	"github.com/allot/allot"
	"github.com/allot/allot/adapt"
	"github.com/allot/allot/grpclimit"
	"github.com/allot/allot/httplimit"
	"github.com/allot/allot/rules"
)

var (
	ctx           context.Context
	rdb           *redis.Client
	lim           *allot.Limiter
	rule          *allot.Rule
	set           *rules.Set
	mux           *http.ServeMux
	tenantID, key string

	stock, perUser       *allot.Rule
	orderID, sku, userID string
)
`

// A snippet need not use all that it declares or is given.
var unused = regexp.MustCompile(`(?m)^(#.*|.*(declared and not used|imported .*and not used).*)\n`)

func TestGoSnippetsCompile(t *testing.T) {
	source := preamble
	snippets(t, "go", func(where, code string) {
		source += fmt.Sprintf("\nfunc _() error {\n//line %s\n%sreturn nil\n}\n", where, code)
	})
	dir := t.TempDir()
	here, err := filepath.Abs("snippets.go")
	expect.NoError(t, err)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {here: filepath.Join(dir, "snippets.go")}})
	expect.NoError(t, err)
	expect.NoError(t, os.WriteFile(filepath.Join(dir, "snippets.go"), []byte(source), 0o600))
	expect.NoError(t, os.WriteFile(filepath.Join(dir, "overlay.json"), overlay, 0o600))
	out, _ := exec.Command("go", "build", "-gcflags=-e", "-overlay", filepath.Join(dir, "overlay.json"), ".").CombinedOutput()
	if errs := unused.ReplaceAll(out, nil); strings.Contains(string(errs), ".md:") || strings.Contains(string(errs), ".go:") || !strings.Contains(string(out), "not used") {
		t.Errorf("the compiler says:\n%s", errs)
	}
}

// The blocks that are marked "go test" make up one test file.
func TestTestSnippetsPass(t *testing.T) {
	var source string
	snippets(t, "go test", func(where, code string) { source += fmt.Sprintf("//line %s\n%s", where, code) })
	file := filepath.Join(t.TempDir(), "snippets_test.go")
	expect.NoError(t, os.WriteFile(file, []byte(source), 0o600))
	out, err := exec.Command("go", "test", "-v", "-vet=off", file).CombinedOutput()
	if err != nil || strings.Count(string(out), "--- PASS") != strings.Count(source, "\nfunc Test") {
		t.Errorf("%v:\n%s", err, out)
	}
}

func TestRulesSnippetsLoad(t *testing.T) {
	snippets(t, "yaml", func(where, code string) {
		if strings.Contains(code, "limit:") {
			_, err := rules.Parse(where, []byte(code))
			expect.NoError(t, err)
		}
	})
}

func TestLinksLeadSomewhere(t *testing.T) {
	link, heading, marks := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`), regexp.MustCompile(`[^\w -]`)
	all, code := pages(t), regexp.MustCompile("(?s)```.*?```")
	for path, text := range all {
		for _, parts := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			target, found := path, parts[2] == ""
			if parts[1] != "" {
				target = filepath.Join(filepath.Dir(path), parts[1])
			}
			for _, title := range heading.FindAllStringSubmatch(all[target], -1) {
				found = found || strings.ReplaceAll(marks.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == parts[2]
			}
			if _, err := os.Stat(target); err != nil || !found {
				t.Errorf("%s: %s leads nowhere", filepath.Base(path), parts[0])
			}
		}
	}
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	heavy := regexp.MustCompile(`(?m)^.*(grpc|gonum|cobra|miniredis|prometheus|otel/sdk).*$`)
	for _, pkg := range []string{"", "/rules", "/httplimit"} {
		out, err := exec.Command("go", "list", "-deps", root+pkg).Output()
		expect.NoError(t, err)
		if found := heavy.Find(out); found != nil {
			t.Errorf("allot%s links %s", pkg, found)
		}
	}
}

// A node in an image without a zone database must read a file as "allot rules check" does.
func TestRulesCarryTheTimeZones(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", root+"/rules").Output()
	expect.NoError(t, err)
	if !strings.Contains(string(out), "\ntime/tzdata\n") {
		t.Error("allot/rules does not link time/tzdata")
	}
}
