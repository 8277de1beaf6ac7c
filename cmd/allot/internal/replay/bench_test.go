package replay

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"
	"time"

	"github.com/allot/allot/cmd/allot/internal/accesslog"
)

const benchRules = `
allow: [{path: /healthz}]
rules:
  - {name: client, by: [ip], limit: 100/min}
  - {name: login, match: {path: /login}, by: [ip], kind: sliding-window, limit: 5/min, ban: {after: 10/min, for: [1m]}}`

// benchFormats take an address, a time and a path.
var benchFormats = []struct{ name, line, time string }{
	{"combined", `%s - - [%s] "GET %s HTTP/1.1" 200 5120 "https://example.com/" "Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"` + "\n", "02/Jan/2006:15:04:05 -0700"},
	{"json", `{"remote_addr":"%s","time":"%s","method":"GET","uri":"%s","status":200,"http_user_agent":"Mozilla/5.0 (X11; Linux x86_64) Firefox/140.0"}` + "\n", time.RFC3339},
}

// writeBenchLog writes 200 requests a second, up to 2 s out of order, from a million addresses in a
// Zipf distribution. One in 20 is a login.
func writeBenchLog(w io.Writer, format, layout string, lines int) error {
	random := rand.New(rand.NewPCG(1, 2))
	clients := rand.NewZipf(random, 1.1, 50, 1e6)
	var text []byte
	for i := range lines {
		c, path := clients.Uint64(), "/login"
		if random.IntN(20) > 0 {
			path = fmt.Sprint("/items/", random.IntN(1000))
		}
		at := start.Add(time.Duration(i/200+random.IntN(3)) * time.Second)
		text = fmt.Appendf(text, format, fmt.Sprintf("10.%d.%d.%d", c>>16, c>>8&255, c&255), at.Format(layout), path)
		if len(text) > 1<<20 || i == lines-1 {
			if _, err := w.Write(text); err != nil {
				return err
			}
			text = text[:0]
		}
	}
	return nil
}

// heapWatcher notes the largest heap, garbage included, as a log is read.
type heapWatcher struct {
	io.Reader
	reads int
	peak  uint64
}

func (w *heapWatcher) Read(p []byte) (int, error) {
	if w.reads++; w.reads%256 == 0 {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		w.peak = max(w.peak, stats.HeapInuse)
	}
	return w.Reader.Read(p)
}

func BenchmarkReplay(b *testing.B) {
	for _, format := range benchFormats {
		for _, millions := range []int{1, 10} {
			b.Run(fmt.Sprintf("%s/%dM", format.name, millions), func(b *testing.B) {
				file, err := os.Create(filepath.Join(b.TempDir(), "access.log"))
				if err != nil {
					b.Fatal(err)
				}
				defer file.Close()
				if err := writeBenchLog(file, format.line, format.time, millions*1e6); err != nil {
					b.Fatal(err)
				}
				c, log := Config{Rules: parseRules(b, benchRules), Top: 10}, new(heapWatcher)
				var report *Report
				for b.Loop() {
					log.Reader = io.NewSectionReader(file, 0, 1<<62)
					report = replayConfig(b, c, accesslog.Log{Reader: log})
				}
				b.ReportMetric(float64(report.Requests)*float64(b.N)/b.Elapsed().Seconds(), "lines/s")
				b.ReportMetric(float64(log.peak)/1e6, "peak-heap-MB")
				b.ReportMetric(float64(report.Rules[0].Keys), "keys")
			})
		}
	}
}
