package forecast

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat"
)

const (
	seasonDays   = 2 // of history, before a season is tried
	maxHarmonics = 16

	// ridge keeps a season tame in hours for which there is never any data.
	ridge = 0.002
)

// samples are roots, and the numbers of their intervals.
type samples struct {
	at    []int
	roots []float64
}

// season is a sum of waves that repeat each day. The zero value is flat.
type season struct {
	period  float64   // intervals in a day; need not be whole
	weights []float64 // of the cosine and sine of each harmonic
}

func (s season) harmonics() int { return len(s.weights) / 2 }

func (s season) value(at int) float64 {
	if len(s.weights) == 0 {
		return 0
	}
	var buffer [2 * maxHarmonics]float64
	sum := 0.0
	for i, w := range waves(buffer[:len(s.weights)], at, s.period) {
		sum += w * s.weights[i]
	}
	return sum
}

func (s season) remove(known samples) []float64 {
	rest := slices.Clone(known.roots)
	for i, at := range known.at {
		rest[i] -= s.value(at)
	}
	return rest
}

// waves fills dst with the cosine and sine of each harmonic at an interval.
func waves(dst []float64, at int, period float64) []float64 {
	sin, cos := math.Sincos(2 * math.Pi * float64(at) / period)
	turn := complex(cos, sin)
	for i, wave := 0, turn; i < len(dst); i, wave = i+2, wave*turn {
		dst[i], dst[i+1] = real(wave), imag(wave)
	}
	return dst
}

// seasons fits a coarse, a medium and a fine season by least squares, if there is
// history for them.
func seasons(known samples, period float64) (fitted []season) {
	n, most := len(known.at), int(min((period-1)/2, maxHarmonics))
	if most < 1 || float64(known.at[n-1]-known.at[0]+1) < seasonDays*period || float64(n) < period/2 {
		return nil
	}
	// The first column is a constant, which the ARIMA model then takes over.
	design, centered := mat.NewDense(n, 1+2*most, nil), slices.Clone(known.roots)
	floats.AddConst(-stat.Mean(centered, nil), centered)
	for i, at := range known.at {
		design.Set(i, 0, 1)
		waves(design.RawRowView(i)[1:], at, period)
	}
	var gram mat.SymDense
	var moments mat.VecDense
	gram.SymOuterK(1, design.T())
	moments.MulVec(design.T(), mat.NewVecDense(n, centered))
	for i := 1; i <= 2*most; i++ {
		gram.SetSym(i, i, gram.At(i, i)+ridge*float64(n))
	}
	for _, harmonics := range slices.Compact([]int{min(2, most), min(6, most), most}) {
		var weights mat.VecDense
		if size := 1 + 2*harmonics; weights.SolveVec(gram.SliceSym(0, size), moments.SliceVec(0, size)) == nil {
			fitted = append(fitted, season{period, weights.RawVector().Data[1:]})
		}
	}
	return fitted
}
