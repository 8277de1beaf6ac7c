package fair

import (
	"cmp"
	"encoding/binary"
	"errors"
	"math"
	"slices"
)

const (
	maxGroups  = 128 // in a report
	sampleSize = 32  // tenants of a report's groups, from which their spread is estimated

	reportFormat = 1
)

// Demand is what a tenant asks of a key, or a group of tenants that ask about as much for their weight.
type Demand struct {
	Priority int64
	Tenant   uint64  // a hash of its name, or group
	Rate     float64 // tokens a second, or slots
	Weight   float64
}

// group is the Tenant of a Demand that stands for several.
const group = 0

// Report is the demand for a key on one node.
type Report struct {
	Cost    float64 // of the largest recent request
	Taken   float64 // tokens a second that have been admitted since the last report
	Owed    float64 // tokens that its tenants have taken ahead of their shares
	Demands []Demand
	Sample  []uint64 // the lowest hashes of the tenants in groups
}

// newReport names at most so many tenants, and sums up the others in groups. If it must
// choose, it names none that asks for less than a steady rate.
func newReport(cost float64, demands []Demand, most int, steady float64) Report {
	r := Report{Cost: cost}
	slices.SortFunc(demands, func(a, b Demand) int { return cmp.Compare(b.Rate, a.Rate) })
	// Among many that are alike, each node would name others. So only those that stand out are named.
	least := -1.0
	if len(demands) > most {
		least = max(2*demands[most].Rate, steady)
	}
	var rest []Demand
	for _, d := range demands {
		switch {
		case d.Tenant == group:
			rest = append(rest, d)
		case d.Rate > least:
			r.Demands = append(r.Demands, d)
		default:
			rest, r.Sample = append(rest, d), append(r.Sample, d.Tenant)
		}
	}
	slices.Sort(r.Sample)
	r.Sample = r.Sample[:min(len(r.Sample), sampleSize)]
	r.Demands = append(r.Demands, groupsOf(rest)...)
	return r
}

// groupsOf adds up the demands of each priority that are within a factor of two for their weight.
// Past maxGroups, the lowest priorities become one.
func groupsOf(demands []Demand) (groups []Demand) {
	order := func(a, b Demand) int {
		const negligible = 1e-9
		magnitude := func(d Demand) int { return math.Ilogb(d.Rate/d.Weight + negligible) }
		return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(magnitude(b), magnitude(a)))
	}
	slices.SortFunc(demands, order)
	for i, d := range demands {
		if i == 0 || order(demands[i-1], d) != 0 && len(groups) < maxGroups {
			groups = append(groups, Demand{Priority: d.Priority, Tenant: group})
		}
		last := &groups[len(groups)-1]
		last.Rate += d.Rate
		last.Weight += d.Weight
	}
	return groups
}

// wireHeader starts an encoded report. Its demands follow, and then its sample.
type wireHeader struct {
	Format            uint8
	Demands, Sample   uint16
	Cost, Taken, Owed float64
}

// Encode returns the report as other nodes read it.
func (r *Report) Encode() []byte {
	header := wireHeader{reportFormat, uint16(len(r.Demands)), uint16(len(r.Sample)), r.Cost, r.Taken, r.Owed}
	data, _ := binary.Append(nil, binary.LittleEndian, header) // all three are of fixed size
	data, _ = binary.Append(data, binary.LittleEndian, r.Demands)
	data, _ = binary.Append(data, binary.LittleEndian, r.Sample)
	return data
}

var errReport = errors.New("a report of demand is damaged, or of another format")

// Decode reads another node's report.
func Decode(data []byte) (Report, error) {
	var header wireHeader
	start, err := binary.Decode(data, binary.LittleEndian, &header)
	if err != nil || header.Format != reportFormat || !isAmount(header.Cost) || !isAmount(header.Taken) || !isAmount(header.Owed) {
		return Report{}, errReport
	}
	r := Report{header.Cost, header.Taken, header.Owed, make([]Demand, header.Demands), make([]uint64, header.Sample)}
	length, err := binary.Decode(data[start:], binary.LittleEndian, r.Demands)
	if err == nil {
		_, err = binary.Decode(data[start+length:], binary.LittleEndian, r.Sample)
	}
	unsound := func(d Demand) bool { return !isAmount(d.Rate) || !isAmount(d.Weight) || d.Weight == 0 }
	if err != nil || slices.ContainsFunc(r.Demands, unsound) {
		return Report{}, errReport
	}
	return r, nil
}

func isAmount(x float64) bool { return x >= 0 && x < 1e30 }
