package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/allot/allot/internal/redistest"
)

func TestRatiosAreTakenWithinRounds(t *testing.T) {
	got := table("w", []result{
		{name: "a", nanos: []float64{10, 40, 20, 30}},
		{name: "b", nanos: []float64{30, 80, 40, 30}, calls: 9, wrong: 2},
	})
	want := "w a 25.0 (10.0-40.0) b 35.0 (30.0-80.0) 2.00 (1.00-3.00) [2 of 9 answers were not the expected one]"
	if strings.Join(strings.Fields(got), " ") != want {
		t.Errorf("got\n%swant %s", got, want)
	}
}

func TestContendersGiveTheAnswersThatAWorkloadExpects(t *testing.T) {
	s := session{addr: redistest.Start(t).Addr, rounds: 1, sampleTime: 10 * time.Millisecond}
	for _, w := range slices.DeleteFunc(workloads(), func(w workload) bool { return w.callers > 1 }) {
		results, err := s.measure(t.Context(), w)
		if err != nil {
			t.Fatalf("%s: %v", w.name, err)
		}
		for _, r := range results {
			if r.calls == 0 || r.wrong > 0 {
				t.Errorf("%s: %s gave %d wrong answers in %d", w.name, r.name, r.wrong, r.calls)
			}
		}
	}
}
