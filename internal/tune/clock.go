package tune

import (
	"context"
	"errors"
	"time"
)

// clock divides the time budget between the search and the last build, which nothing may cut short.
type clock struct {
	// end is when the search must stop.
	end time.Time
	// closing is how many times longer a piece of work is expected to take when the last build repeats it.
	closing float64
}

// slack allows for a machine whose speed varies.
const slack = 1.3

// newClock starts a budget. The last build sees moreData times the samples that a trial does.
func newClock(budget time.Duration, moreData float64) clock {
	return clock{time.Now().Add(budget), slack * moreData}
}

// reserve sets aside the time in which the last build repeats some work.
func (c *clock) reserve(work time.Duration) {
	c.end = c.end.Add(-time.Duration(c.closing * float64(work)))
}

// within gives a stage a share of the time that is left. Running out of it is no error.
func (t *tuner) within(ctx context.Context, share float64, stage func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, time.Duration(share*float64(time.Until(t.clock.end))))
	defer cancel()
	err := stage(limited)
	if errors.Is(err, context.DeadlineExceeded) {
		t.result.TimedOut = true
		return nil
	}
	return err
}
