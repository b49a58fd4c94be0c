package bench

import (
	"slices"
	"time"
)

// series is a list of measurements, in the order in which they were taken.
type series []float64

// repeat collects times, in seconds, until it has n or the budget is spent.
func repeat(n int, measure func(i int) time.Duration) series {
	var s series
	for start := time.Now(); len(s) == 0 || len(s) < n && time.Since(start) < size().budget; {
		s = append(s, measure(len(s)).Seconds())
	}
	return s
}

func (s series) quantile(q float64) float64 {
	return slices.Sorted(slices.Values(s))[int(q*float64(len(s)))]
}

func (s series) median() float64 { return s.quantile(0.5) }

// medianOf returns the median of a value that each of some rounds has.
func medianOf(rounds int, value func(round int) float64) float64 {
	values := make(series, rounds)
	for round := range values {
		values[round] = value(round)
	}
	return values.median()
}

// overRounds is medianOf for the rounds of takeTurns.
func overRounds(value func(round int) float64) float64 { return medianOf(size().rounds, value) }

// ratioTo returns the median of the ratios in each round, so that a machine whose speed
// drifts slows both sides alike.
func (s series) ratioTo(base series) float64 {
	return medianOf(len(s), func(round int) float64 { return s[round] / base[round] })
}
