package numsuite

import (
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
)

// Causes splits a layer's own error into shares of its power, which add up to 1.
type Causes struct {
	Weights  float64 `json:"weights"`
	Rounding float64 `json:"rounding"`
	Clipping float64 `json:"clipping"`
	// Other is the error of a layer that has nothing quantized to blame, such as an approximated function.
	Other float64 `json:"other"`
}

// The causes of error.
const (
	Weights  = "weights"
	Rounding = "rounding"
	Clipping = "clipping"
	Other    = "other"
)

// cleanSQNR is the SQNR above which an error is that of float arithmetic, and has no cause worth naming.
const cleanSQNR = 90.0

// Chief returns the cause with the largest share, and that share.
func (c *Causes) Chief() (cause string, share float64) {
	for i, s := range []float64{c.Weights, c.Rounding, c.Clipping, c.Other} {
		if s > share {
			cause, share = []string{Weights, Rounding, Clipping, Other}[i], s
		}
	}
	return cause, share
}

func (v *shadows) causes(sh *shadow) *Causes {
	if sh.tally.Count+sh.tally.Broken == 0 || metrics.SQNR(sh.tally.Differences) > cleanSQNR {
		return nil
	}
	c := &Causes{}
	c.addActivation(sh.ownNoise, sh.own.Rounding, sh.own.Clipping)
	switch rest := sh.before.Noise; {
	case sh.Inner != nil:
		if sh.weights.Signal > 0 {
			c.Weights = min(rest, sh.weights.Noise/sh.weights.Signal*sh.before.Signal)
		}
		rounding, clipping := v.innerLosses(sh.Layer)
		c.addActivation(rest-c.Weights, rounding, clipping)
	case v.HasConstants(sh.Layer):
		c.Weights = rest
	default:
		c.Other = rest
	}
	sum := c.Weights + c.Rounding + c.Clipping + c.Other
	if sum == 0 {
		return nil
	}
	return &Causes{c.Weights / sum, c.Rounding / sum, c.Clipping / sum, c.Other / sum}
}

// addActivation shares out noise in the proportion of rounding to clipping.
func (c *Causes) addActivation(noise, rounding, clipping float64) {
	clipped := 0.0
	if clipping > 0 {
		clipped = clipping / (rounding + clipping)
	}
	c.Rounding, c.Clipping = c.Rounding+noise*(1-clipped), c.Clipping+noise*clipped
}

// innerLosses adds up what the quantizers inside a layer take, each relative to its own signal.
func (v *shadows) innerLosses(l *match.Layer) (rounding, clipping float64) {
	for _, q := range l.Inner {
		if losses := v.losses[q]; losses != nil && losses.Signal > 0 {
			rounding, clipping = rounding+losses.Rounding/losses.Signal, clipping+losses.Clipping/losses.Signal
		}
	}
	return rounding, clipping
}
