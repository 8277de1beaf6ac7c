package series

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// blanks are the ways to write that there is no value.
var blanks = []string{"", "-", "nan", "null", "none", "na", "n/a", "#n/a", "undefined"}

var (
	withPoint = valueParser(".", ",")
	withComma = valueParser(",", ".")

	// withUnit matches a value as a dashboard shows it, such as "1.2 K" or "3 req/s".
	withUnit = regexp.MustCompile(`^\d[\d.,]* ?\pL[\pL /]*$`)
)

func isBlank(text string) bool { return slices.Contains(blanks, strings.ToLower(text)) }

func parseValues(cells []cell, decimal string, delimiter rune) ([]float64, error) {
	// Between commas, a point in every value is a program's fixed decimals.
	fixed := delimiter == ',' && !slices.ContainsFunc(cells, func(c cell) bool {
		return !isBlank(c.text) && (strings.Count(c.text, ".") != 1 || strings.Contains(c.text, ","))
	})
	switch {
	case decimal == "comma":
		return parseAll(cells, withComma)
	case decimal == "point" || fixed:
		return parseAll(cells, withPoint)
	}
	return parseEither(cells, [2]func(string) (float64, error){withPoint, withComma}, sameValue,
		"may have decimals or thousands; say which marks decimals with --decimal point or --decimal comma")
}

func sameValue(a, b float64) bool { return a == b || math.IsNaN(a) && math.IsNaN(b) }

// valueParser reads numbers with the given decimal mark, whose digits may be grouped by
// the other mark, a space or an apostrophe. A blank is NaN.
func valueParser(decimal, group string) func(string) (float64, error) {
	groups := `[` + group + `'’\p{Zs}]`
	grouping := regexp.MustCompile(groups)
	number := regexp.MustCompile(`^\+?(\d*|[1-9]\d{0,2}(` + groups + `\d{2,3})*` + groups + `\d{3})([` + decimal + `]\d*)?([eE][+-]?\d+)?$`)
	return func(text string) (float64, error) {
		if isBlank(text) {
			return math.NaN(), nil
		}
		v, err := strconv.ParseFloat(strings.Replace(grouping.ReplaceAllString(text, ""), decimal, ".", 1), 64)
		if err != nil && withUnit.MatchString(text) {
			return 0, fmt.Errorf("the value is %.40q; want a number with no unit: in Grafana, turn off \"Formatted data\" before the download", text)
		}
		if err != nil || !number.MatchString(text) || v > MaxValue {
			return 0, fmt.Errorf("the value is %.40q; want a number from 0 to %g with no unit, written alike in all rows, or nothing for a gap", text, MaxValue)
		}
		return v, nil
	}
}
