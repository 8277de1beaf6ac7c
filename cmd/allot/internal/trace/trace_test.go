package trace_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/allot/allot/cmd/allot/internal/trace"
)

func TestReadAsPeopleSaveFiles(t *testing.T) {
	const plain = "seconds,key,cost\n0,a,3\n1.5,é,1\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	want := []trace.Row{{Seconds: 0, Key: "a", Cost: 3}, {Seconds: 1.5, Key: "é", Cost: 1}}
	for name, text := range map[string]string{
		"plain":              plain,
		"BOM and CRLF":       "\ufeff" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"UTF-16":             utf16,
		"header case":        "Seconds,KEY,Cost\n0,a,3\n1.5,é,1",
		"decimal commas":     "sep=;\nseconds;key;cost\n0,0;a;3,00\n1,5;é;1\n",
		"tabs":               "\tseconds\tkey\tcost\n\t0\ta\t3\n\t1.5\té\t1\n",
		"titles and blanks":  "Traffic on the 5\" rack,,\n\nseconds,key,cost\n,,\n0,a,3\n  \n1.5,é,1\n,,\n",
		"unsorted":           "seconds,key,cost\n1.5,é,1\n0,a,3\n",
		"columns reordered":  "cost,note,key,seconds\n3,x,a,0\n1,,é,1.5\n",
		"spaces and quotes":  "\"seconds\", \"key\", cost \n0 , \"a\", 3.0,\n1.5, é , 1\n",
		"two files in a row": "seconds,key,cost\n0,a,3\nseconds,key,cost\n1.5,é,1\n",
	} {
		t.Run(name, func(t *testing.T) {
			got, err := trace.Read(strings.NewReader(text))
			if err != nil || !slices.Equal(got.Rows, want) {
				t.Errorf("got %v, %v; want %v", got.Rows, err, want)
			}
		})
	}
}

func TestMisspeltCostColumnIsReported(t *testing.T) {
	got, err := trace.Read(strings.NewReader("seconds,key,costs\n0,a,7\n"))
	if err != nil || got.Rows[0].Cost != 1 || !slices.Equal(got.Ignored, []string{"costs"}) {
		t.Errorf("got %+v, %v; want cost 1 and the column costs ignored", got, err)
	}
}

func TestErrorsNameTheLineAndCause(t *testing.T) {
	for text, want := range map[string]string{
		"\n":                                  "the file is empty",
		"0,a\n1,b\n":                          `no header: want a CSV line that names the columns seconds, key and optionally cost, but line 1 is "0,a"`,
		"seconds,key\r0,a\r":                  "line 1: lines end in a bare carriage return",
		"seconds,key,cost\r0,a,1\r":           "line 1: lines end in a bare carriage return",
		"seconds,key,Key\n0,a,b\n":            "line 1: two columns are named key",
		"title\nseconds,key\n":                "line 2: no requests",
		"title\nseconds,key\n\n0,a\nsoon,b\n": `line 5: seconds is "soon"`,
		"seconds,key\nNaN,a\n":                `line 2: seconds is "NaN"`,
		"seconds,key\n\x1b[2J,a\n":            `line 2: seconds is "\x1b[2J"`,
		"seconds,key\n\"1,234\",a\n":          `line 2: seconds is "1,234"`,
		"seconds,key\n0\n":                    "line 2: the key is empty",
		"seconds,key\n0,a,b\n":                "line 2: 3 fields, but the header has 2",
		"seconds,key\n0,\"a\n1,b\n":           `line 2: extraneous or missing "`,
		"seconds,key,cost\n0,a\n":             `line 2: cost is ""`,
		"seconds,key,cost\n0,a,0\n":           `line 2: cost is "0"`,
		"seconds;key;cost\n0;a;1.000\n":       `line 2: cost is "1.000"`,
	} {
		if _, err := trace.Read(strings.NewReader(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read(%q): error %v, want one with %s", text, err, want)
		}
	}
}

func TestOversizeFileIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "huge.csv")
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(path, trace.MaxBytes+1); err != nil {
		t.Fatal(err)
	}
	if _, err := trace.ReadFile(path); err == nil || !strings.Contains(err.Error(), "huge.csv: larger than the limit of 256 MiB") {
		t.Errorf("error %v, want the file and the limit", err)
	}
}
