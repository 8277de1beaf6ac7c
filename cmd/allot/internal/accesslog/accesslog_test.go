package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
)

var (
	attributes = []string{"ip", "method", "path", "host", "user", "header:user-agent", "query:page"}
	noon       = time.Date(2030, 10, 10, 12, 0, 0, 0, time.UTC)
)

const stamp = "[10/Oct/2030:14:00:00 +0200]"

// read returns each request as its time after noon and its attributes, joined by "|".
func read(t *testing.T, fields map[string]string, texts ...string) (requests []string, stats Stats) {
	t.Helper()
	schema, err := NewSchema(attributes, fields)
	if err != nil {
		t.Fatal(err)
	}
	var logs []Log
	for _, text := range texts {
		logs = append(logs, Log{"log", strings.NewReader(text)})
	}
	for r := NewReader(schema, logs); ; {
		e, err := r.Next()
		if errors.Is(err, io.EOF) {
			return requests, r.Stats
		} else if err != nil {
			t.Fatal(err)
		}
		parts := []string{time.UnixMicro(e.At).Sub(noon).String()}
		for _, name := range attributes {
			i, _ := schema.Index(name)
			parts = append(parts, e.Values[i])
		}
		requests = append(requests, strings.TrimRight(strings.Join(parts, "|"), "|"))
	}
}

func TestFormats(t *testing.T) {
	for _, c := range []struct {
		line, want string
		fields     map[string]string
	}{
		{line: `192.0.2.1 - - ` + stamp + ` "GET /a?page=2%203 HTTP/1.0" 200 5`, want: "0s|192.0.2.1|GET|/a?page=2%203||||2 3"},
		{line: `::1 id Kim Lee ` + stamp + ` "POST /a b HTTP/2.0" 200 - "-" "curl/8"`, want: "0s|::1|POST|/a b||Kim Lee|curl/8"},
		{line: `a - "" ` + stamp + ` "GET /\"x\\ HTTP/1.1" 200 5 "\\" "say \"hi\"" 0.1`, want: `0s|a|GET|/"x\|||say "hi"`},
		{line: `a - - ` + stamp + ` "GET /caf\xC3\xA9 HTTP/1.1" 200 5 "-" "\x22q\x22 \q"`, want: `0s|a|GET|/café|||"q" \q`},
		{line: `example.com:443 a - - ` + stamp + ` "GET / HTTP/1.1" 200 5`, want: "0s|a|GET|/|example.com:443"},
		{line: `a, b - - ` + stamp + ` "GET http://example.com?x HTTP/1.1" 200 5`, want: "0s|b|GET|/?x|example.com"},
		{line: `a - - ` + stamp + ` "\x16\x03 \x01" 400 0 "-" "-"`, want: "0s|a"},
		{line: `a - - [2030-10-10T12:00:00.25+00:00] "-" 408 0`, want: "250ms|a"},
		{
			line:   `lb - - ` + stamp + ` "GET / HTTP/1.1" 200 5 "-" "x" "forged, 192.0.2.9" rt=0.1 uid="kim lee"`,
			fields: map[string]string{"ip": "extra1", "user": "uid"}, want: "0s|192.0.2.9|GET|/||kim lee|x",
		},
		{line: `{"ts":1917864000,"ip":"a","request":{"headers":{"User-Agent":["REDACTED"]}}}`, want: "0s|a"},
		{line: `a - - ` + stamp + ` "GET / HTTP/1.1" 200 5 77`, fields: map[string]string{"user": "extra1"}, want: "0s|a|GET|/||77"},
		{
			line: `{"time_local":"10/Oct/2030:12:00:01 +0000","remote_addr":"a","remote_user":"","request":"GET /?page=1 HTTP/1.1","http_user_agent":"\u00e9"}`,
			want: "1s|a|GET|/?page=1|||é|1",
		},
		{
			line: `{"ts":1917864000.123,"request":{"remote_ip":"lb","client_ip":"a","method":"GET","host":"h","uri":"/","headers":{"User-Agent":["x"]}},"user_id":7}`,
			want: "123ms|a|GET|/|h|7|x",
		},
		{line: `{"ClientHost":"a","RequestPath":"/","StartUTC":"2030-10-10T12:00:02Z","time":"2030-10-10T12:00:09Z"}`, want: "2s|a||/"},
		{line: `{"@timestamp":1917864000005,"client.ip":"a","http":{"request.method":"PUT"},"url":{"path":"/","query":"page=4"}}`, want: "5ms|a|PUT|/||||4"},
		{line: `{"time":"1917864001000000000","ip":"a","user":null}`, want: "1s|a"},
		{
			line:   `{"at":"2030-10-10 12:00:03,5","time":4,"user":"no","auth":{"Sub":"kim"}}`,
			fields: map[string]string{"time": "at", "user": "auth.Sub"}, want: "3.5s|||||kim",
		},
	} {
		if got, stats := read(t, c.fields, c.line); !slices.Equal(got, []string{c.want}) {
			t.Errorf("%s\ngot %q (%+v), want %q", c.line, got, stats.FirstFault, c.want)
		}
	}
}

func line(second int, ip string) string {
	return fmt.Sprintf("{\"time\":%d,\"ip\":%q}\n", noon.Unix()+int64(second), ip)
}

func zip(text string) string {
	var zipped bytes.Buffer
	w := gzip.NewWriter(&zipped)
	_, _ = io.WriteString(w, text) // a buffer takes everything
	_ = w.Close()
	return zipped.String()
}

func TestEncodings(t *testing.T) {
	plain := line(0, "a") + line(1, "b")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	for name, text := range map[string]string{
		"CRLF": strings.ReplaceAll(plain, "\n", "\r\n"), "CR": strings.ReplaceAll(plain, "\n", "\r"), "no last LF": strings.TrimSpace(plain),
		"BOMs": "\ufeff" + line(0, "a") + "\ufeff" + line(1, "b"), "UTF-16": utf16, "blank lines": "\n \n" + plain + "\n",
		"truncated": "\x00\x00\x00" + plain, "gzip": zip(plain), "two gzips": zip(line(0, "a")) + zip(line(1, "b")),
	} {
		if got, stats := read(t, nil, text); !slices.Equal(got, []string{"0s|a", "1s|b"}) || stats.Lines != 2 {
			t.Errorf("%s: got %q, %+v", name, got, stats)
		}
	}
}

func TestCutGzipIsAnError(t *testing.T) {
	schema, _ := NewSchema(nil, nil)
	zipped := zip(line(0, "a"))
	_, err := NewReader(schema, []Log{{"old.gz", strings.NewReader(zipped[:len(zipped)-4])}}).Next()
	if err == nil || !strings.Contains(err.Error(), "old.gz: the gzip data is cut short") {
		t.Errorf("got %v", err)
	}
}

func TestUnreadableLines(t *testing.T) {
	for bad, want := range map[string]error{
		"hello": errFormat, `a - - ` + stamp + ` "GET /cut`: errFormat, `{"time":`: errJSON, `{"ip":"a"}`: errNoTime,
		`{"time":"01/02/2030"}`: errTime, `{"time":0.25}`: errYear, `{"time":"0001-01-01T00:00:00Z"}`: errYear,
		strings.Repeat("x", 3*maxLineBytes):                       errLongLine,
		`{"Authorization":["Bearer hunter2"],"api_key":"hunter2"`: errJSON, `GET /?a=1&t=hunter2 token=hunter2`: errFormat,
		`{"jwt":"hunter2","x_signature": "a\"hunter2","sid":["hunter2"],"x":"Basic hunter2"}`: errNoTime,
	} {
		got, stats := read(t, nil, line(0, "a")+"\n"+bad+"\n"+line(1, "b")+bad)
		f := stats.FirstFault
		if len(got) != 2 || stats.Unreadable != 2 || f.Line != 3 || f.Reason != want.Error() || len(f.Text) > 2*excerptBytes || strings.Contains(f.Text, "hunter2") {
			t.Errorf("%.50s: got %q, %+v, %+v", bad, got, stats, f)
		}
	}
}

func TestLogsAreMergedAndSorted(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	logs := []string{line(1e6, "wild"), "", ""}
	var seconds []int
	for i := range 6000 {
		seconds = append(seconds, i/4+random.IntN(400))
		logs[i%3] += line(seconds[i], "a")
	}
	slices.Sort(seconds)
	var want []string
	for _, second := range seconds {
		want = append(want, fmt.Sprint(time.Duration(second)*time.Second, "|a"))
	}
	if got, stats := read(t, nil, logs...); !slices.Equal(got[:len(got)-1], want) || stats.Late != 0 {
		t.Errorf("the requests are out of order; %d are late", stats.Late)
	}

	got, _ := read(t, nil, line(1, "c")+line(0, "a")+line(1, "d"), line(0, "b")+line(1, "e"))
	if want := []string{"0s|a", "0s|b", "1s|c", "1s|d", "1s|e"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTimeNeverGoesBack(t *testing.T) {
	got, stats := read(t, nil, strings.Repeat(line(5, "a"), Lookahead+2*logLookahead)+line(0, "late"))
	if stats.Late != 1 || !slices.Contains(got, "5s|late") {
		t.Errorf("%d requests are late", stats.Late)
	}
}

func TestLaterLinesOverwriteNothing(t *testing.T) {
	var log strings.Builder
	var want []string
	log.WriteString("the first fault\n")
	for i := range 5000 { // many buffers' worth, in lines of one length
		ip := fmt.Sprint(10_000 + i)
		fmt.Fprintf(&log, `{"time":"%d","ip":%q}`+"\n", noon.Unix()+int64(i), ip)
		want = append(want, fmt.Sprint(time.Duration(i)*time.Second, "|", ip))
	}
	got, stats := read(t, nil, log.String())
	if !slices.Equal(got, want) || stats.FirstFault.Text != "the first fault" {
		t.Errorf("got %d requests, from %q to %q, and %+v", len(got), got[0], got[len(got)-1], stats.FirstFault)
	}
}
