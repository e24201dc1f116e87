package numsuite

import (
	"fmt"
	"maps"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/numsuite/match"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Weight compares a layer's weight with the candidate's, dequantized. Scales that were folded into either,
// a BatchNormalization's for one, are applied to both.
type Weight struct {
	SQNR     float64 `json:"sqnr_db"`
	Cosine   float64 `json:"cosine"`
	MSE      float64 `json:"mse"`
	MaxError float64 `json:"max_error"`
	Elements int     `json:"elements"`
	// Type is the stored element type, and Granularity one of tensor, channel and block, or empty for floats.
	Type        tensor.DType      `json:"type"`
	Granularity quant.Granularity `json:"granularity,omitempty"`
	// WorstChannel is the output channel, or the row of a table, with the lowest SQNR.
	WorstChannel     int     `json:"worst_channel"`
	WorstChannelSQNR float64 `json:"worst_channel_sqnr_db"`
	// ChannelSQNR is left out when there are over 4,096 channels.
	ChannelSQNR []float32 `json:"channel_sqnr_db,omitempty"`

	// dead holds the power of each channel that is all zero in the candidate.
	dead map[int]float64
}

// compareWeights returns nil when p is.
func compareWeights(p *match.WeightPair) *Weight {
	if p == nil {
		return nil
	}
	w := &Weight{Elements: p.Elements, Type: p.Type, Granularity: p.Granularity, WorstChannelSQNR: metrics.ExactSQNR, dead: map[int]float64{}}
	var whole kernels.Differences
	p.EachChannel(func(c int, want, got []float32) {
		var d kernels.Differences
		d.Compare(want, got)
		whole.Add(d)
		w.addChannel(c, d, p.Channels)
	})
	w.SQNR, w.Cosine, w.MSE, w.MaxError = metrics.SQNR(whole), metrics.Cosine(whole), whole.Noise/float64(w.Elements), whole.Largest
	// Training leaves channels that are as good as zero already.
	maps.DeleteFunc(w.dead, func(_ int, power float64) bool { return power < 1e-6*whole.Signal/float64(p.Channels) })
	return w
}

func (w *Weight) addChannel(c int, d kernels.Differences, channels int) {
	sqnr := metrics.SQNR(d)
	if sqnr < w.WorstChannelSQNR {
		w.WorstChannel, w.WorstChannelSQNR = c, sqnr
	}
	if channels <= metrics.LongestAxis {
		w.ChannelSQNR = append(w.ChannelSQNR, float32(int(sqnr*10))/10)
	}
	// The error is the weight itself only when all that is left is zero.
	if d.Signal > 0 && d.Noise == d.Signal && d.Dot == d.Signal {
		w.dead[c] = d.Signal
	}
}

func (w *Weight) flags() []metrics.Flag {
	if w == nil || len(w.dead) == 0 {
		return nil
	}
	dead := slices.Sorted(maps.Keys(w.dead))
	message := fmt.Sprintf("has weights that all round to zero in %s", metrics.CountChannels(dead))
	return []metrics.Flag{{Kind: metrics.DeadChannels, Message: message, Channels: dead}}
}
