package trace

import (
	"fmt"
	"slices"

	"github.com/allot/allot/cmd/allot/internal/sheet"
)

// columns are the names that mean something.
var columns = []string{"seconds", "key", "cost"}

// header is the row that names the columns.
type header struct {
	sheet.Table

	seconds, key, cost int // positions; cost is -1 if absent
}

// findHeader returns the first line that names the columns.
func findHeader(text sheet.Text) (header, error) {
	table, ok := text.Find(func(names []string) bool { return slices.Contains(names, "seconds") && slices.Contains(names, "key") })
	if !ok {
		return header{}, fmt.Errorf("no header: want a CSV line that names the columns seconds, key and optionally cost, but line 1 is %.60q", text.FirstLine())
	}
	h := header{table, slices.Index(table.Names, "seconds"), slices.Index(table.Names, "key"), slices.Index(table.Names, "cost")}
	return h, h.checkUnique()
}

func (h header) checkUnique() error {
	for i, name := range h.Names {
		if slices.Contains(columns, name) && slices.Index(h.Names, name) != i {
			return fmt.Errorf("line %d: two columns are named %s", h.Line, name)
		}
	}
	return nil
}

func (h header) ignored() []string {
	var names []string
	for _, name := range h.Names {
		if name != "" && !slices.Contains(columns, name) {
			names = append(names, name)
		}
	}
	return names
}
