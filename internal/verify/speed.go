package verify

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"
	"time"

	"qtool/internal/ort"
	"qtool/internal/tensor"
)

// Speed holds the time that each model takes for one sample.
type Speed struct {
	Speedup     float64 `json:"speedup"`
	ReferenceMS float64 `json:"reference_ms"`
	CandidateMS float64 `json:"candidate_ms"`
	Threads     int     `json:"threads"`
}

const (
	// timedSamples stand for data whose shapes vary.
	timedSamples = 4
	// A turn has runsInTurn runs, since the first finds the other model in the caches.
	runsInTurn = 3
	// The models take at least fewestTurns each on every sample, and more until timingBudget or mostTurns is reached.
	fewestTurns, mostTurns = 3, 100
	timingBudget           = 2 * time.Second
)

// measureSpeed lets the models take turns, so that a change in the machine's load or clock falls on both. It keeps
// the fastest run of each sample, since whatever else happens only adds time.
func (v *verifier) measureSpeed(ctx context.Context) error {
	opts := ort.Options{Threads: cmp.Or(v.Jobs, runtime.GOMAXPROCS(0))}
	reference, err := v.Runtime.Open(ctx, v.reference.Model, ort.Options{Threads: opts.Threads, File: v.ReferenceFile})
	if err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	defer reference.Close()
	candidate, err := v.Runtime.Open(ctx, v.candidate, opts)
	if err != nil {
		return fmt.Errorf("the candidate: %w", err)
	}
	defer candidate.Close()

	few := v.data.Spread(timedSamples)
	var before, after []time.Duration
	err = v.eachOf(ctx, timedSamples, func(feed []*tensor.Tensor) error {
		var refTimes, candTimes []time.Duration
		end := time.Now().Add(timingBudget / time.Duration(few.Len()))
		for turn := 0; turn < fewestTurns || turn < mostTurns && time.Now().Before(end); turn++ {
			refTime, err := reference.Time(ctx, feed, runsInTurn)
			if err != nil {
				return fmt.Errorf("the reference: %w", err)
			}
			candTime, err := candidate.Time(ctx, v.ports.Feed(feed), runsInTurn)
			if err != nil {
				return fmt.Errorf("the candidate: %w", err)
			}
			refTimes, candTimes = append(refTimes, refTime), append(candTimes, candTime)
		}
		before, after = append(before, slices.Min(refTimes)), append(after, slices.Min(candTimes))
		return nil
	})
	if err != nil {
		return err
	}
	refMS, candMS := meanMilliseconds(before), meanMilliseconds(after)
	v.report.Speed = Speed{Speedup: refMS / candMS, ReferenceMS: refMS, CandidateMS: candMS, Threads: opts.Threads}
	return nil
}

// meanMilliseconds is above zero even where the clock is too coarse to see a run.
func meanMilliseconds(times []time.Duration) float64 {
	var sum time.Duration
	for _, t := range times {
		sum += max(t, 1)
	}
	return 1000 * sum.Seconds() / float64(len(times))
}

// eachOf visits some evenly spaced samples, one at a time.
func (v *verifier) eachOf(ctx context.Context, samples int, visit func(feed []*tensor.Tensor) error) error {
	return v.data.Spread(samples).Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error {
		return func(_ int, feed []*tensor.Tensor) error { return visit(feed) }
	})
}
