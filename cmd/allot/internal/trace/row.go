package trace

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

// MaxCost is the most that one request may cost.
const MaxCost = 1_000_000_000

// zeroFraction is what a spreadsheet adds to a whole number. Three zeros are
// not among them: "1.000" is a thousand in much of the world.
var zeroFraction = regexp.MustCompile(`[.,]00?$`)

func (h header) parse(record []string) (Row, error) {
	seconds, err := h.parseSeconds(record[h.seconds])
	if err != nil {
		return Row{}, err
	}
	row := Row{Seconds: seconds, Key: record[h.key], Cost: 1}
	if row.Key == "" {
		return Row{}, errors.New("the key is empty")
	}
	if h.cost >= 0 {
		row.Cost, err = parseCost(record[h.cost])
	}
	return row, err
}

func (h header) parseSeconds(text string) (float64, error) {
	number := text
	if h.Delimiter == ';' { // spreadsheets choose it where the comma marks decimals
		number = strings.Replace(text, ",", ".", 1)
	}
	seconds, err := strconv.ParseFloat(number, 64)
	if err != nil || math.IsNaN(seconds) || math.IsInf(seconds, 0) {
		return 0, fmt.Errorf("seconds is %.40q; want a plain number, such as 1234.5", text)
	}
	return seconds, nil
}

func parseCost(text string) (int64, error) {
	cost, err := strconv.ParseInt(zeroFraction.ReplaceAllString(text, ""), 10, 64)
	if err != nil || cost < 1 || cost > MaxCost {
		return 0, fmt.Errorf("cost is %.40q; want a whole number from 1 to %d, without separators", text, MaxCost)
	}
	return cost, nil
}
