package ops

import (
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerRule(convRule, "Conv")
	registerRule(convTransposeRule, "ConvTranspose")
	registerRule(maxPoolRule, "MaxPool")
	registerRule(averagePoolRule, "AveragePool")
}

// channelBiasRule is for a bias that is added along axis 1.
func channelBiasRule(s ruleSpec) *Rule {
	return s.rule(0, func(r reverse) error {
		batch, channels, inner := r.g.Around(1)
		r.sumInto(r.result(), []int{channels, 1}, r.g.Floats(), []int{batch, channels, inner})
		return nil
	})
}

func convRule(s ruleSpec) *Rule {
	if s.input >= 2 {
		return channelBiasRule(s)
	}
	attrs, _ := readConv(s.Spec)
	return s.rule(1<<(1-s.input), func(r reverse) error {
		x, weights := r.In[0], r.In[1]
		w, err := attrs.placeOn(x, weights, nil)
		if err != nil {
			return err
		}
		conv := attrs.describe(&w, x, weights)
		switch {
		case s.input == 1:
			conv.X, conv.Y, conv.Weights = r.floats(x), r.g.Floats(), r.result()
			conv.WeightGradient(r.Threads, r.floatScratch)
		// On a small map, turning the filters would cost more than scattering the products.
		case !conv.Depthwise() && (isStrided(&w.Window) || conv.Batch*w.Outputs() < conv.Filters/conv.Groups):
			convolveTransposed(r.Call, &w.Window, attrs.groups, r.g, r.widened(weights), r.result(), nil)
		default:
			back := r.mirrored(conv, r.g.Floats())
			back.Weights = r.floatScratch(weights.Len())
			turnFilters(back.Weights, r.floats(weights), weights.Shape, attrs.groups)
			back.Run(r.Threads, r.floatScratch)
		}
		return nil
	})
}

func isStrided(w *kernels.Window) bool {
	return slices.ContainsFunc(w[:], func(a kernels.Axis) bool { return a.Stride > 1 })
}

// mirrored returns the convolution, without its weights, that takes g to the gradient of conv's input.
// A stride becomes zeros between the elements of g.
func (r reverse) mirrored(conv kernels.Conv, g []float32) kernels.Conv {
	back := kernels.Conv{Batch: conv.Batch, Groups: conv.Groups, Channels: conv.Filters, Filters: conv.Channels, X: g, Y: r.result()}
	for i, a := range conv.Window {
		back.Window[i] = kernels.Axis{In: max((a.Out-1)*a.Stride+1, 0), Out: a.In, Kernel: a.Kernel, Stride: 1,
			Dilation: a.Dilation, Pad: windowReach(&a) - 1 - a.Pad}
	}
	if isStrided(&conv.Window) {
		var spread kernels.Window
		for i, a := range conv.Window {
			spread[i] = kernels.Axis{In: back.Window[i].In, Out: a.Out, Kernel: 1, Stride: a.Stride, Dilation: 1}
		}
		back.X = r.floatScratch(back.Batch * back.Channels * spread.Inputs())
		clear(back.X)
		for i := range back.Batch * back.Channels {
			spread.Scatter(back.X[i*spread.Inputs():], g[i*spread.Outputs():])
		}
	}
	return back
}

// turnFilters writes a convolution's filters with their taps reversed, and channels and filters swapped.
func turnFilters(dst, weights []float32, shape []int, groups int) {
	filters, channels, taps := shape[0]/groups, shape[1], tensor.Count(shape[2:])
	for at := 0; at < len(weights); at += filters * channels * taps {
		if taps == 1 {
			kernels.Transpose(dst[at:], filters, weights[at:], channels, filters, channels)
			continue
		}
		for filter := range filters {
			for channel := range channels {
				to := dst[at+(channel*filters+filter)*taps:][:taps]
				for tap, v := range weights[at+(filter*channels+channel)*taps:][:taps] {
					to[taps-1-tap] = v
				}
			}
		}
	}
}

// convTransposeRule runs the convolution of which the node is the transpose, with g as its input.
func convTransposeRule(s ruleSpec) *Rule {
	if s.input >= 2 {
		return channelBiasRule(s)
	}
	attrs, _ := readConv(s.Spec)
	extra, sizes := s.Ints("output_padding"), s.Ints("output_shape")
	return s.rule(1<<(1-s.input), func(r reverse) error {
		x, weights := r.In[0], r.In[1]
		w, err := attrs.placeBackwards(x.Shape, weights.Shape[2:], extra, sizes)
		if err != nil {
			return err
		}
		conv := attrs.describe(&w, r.g, weights)
		conv.X = r.g.Floats()
		if s.input == 0 {
			conv.Weights, conv.Y = r.floats(weights), r.result()
			conv.Run(r.Threads, r.floatScratch)
		} else {
			conv.Weights, conv.Y = r.result(), r.floats(x)
			conv.WeightGradient(r.Threads, r.floatScratch)
		}
		return nil
	})
}

// maxPoolRule gives each output's gradient to the first input in its window that equals it.
func maxPoolRule(s ruleSpec) *Rule {
	attrs, _ := readPool(s.Spec)
	return s.rule(readsFirst|readsOutput, func(r reverse) error {
		w, err := attrs.place(r.x.Shape, attrs.kernel)
		if err != nil {
			return err
		}
		inputs, outputs := w.Inputs(), w.Outputs()
		starts, places := r.ints(outputs+1), r.ints(outputs * w.Taps())[:0]
		for out := range outputs {
			w.Each(out, func(_, in int) { places = append(places, in) })
			starts[out+1] = len(places)
		}
		x, y, g, dst := r.floats(r.x), r.floats(r.y), r.g.Floats(), r.clearedResult()
		for channel := range r.x.Shape[0] * r.x.Shape[1] {
			from, to, shares := x[channel*inputs:], dst[channel*inputs:], g[channel*outputs:]
			for out, largest := range y[channel*outputs:][:outputs] {
				for _, in := range places[starts[out]:starts[out+1]] {
					if from[in] == largest {
						to[in] += shares[out]
						break
					}
				}
			}
		}
		return nil
	})
}

func averagePoolRule(s ruleSpec) *Rule {
	attrs, _ := readPool(s.Spec)
	countOf := windowCounter(s.Spec)
	return s.rule(0, func(r reverse) error {
		w, err := attrs.place(r.x.Shape, attrs.kernel)
		if err != nil {
			return err
		}
		channels, counts := r.x.Shape[0]*r.x.Shape[1], countOf(r.Call, &w)
		shares, shape := r.floatScratch(r.g.Len()), []int{channels, len(counts)}
		binaryBroadcast(r.Call, kernels.Div, shares, shape, r.g.Floats(), shape, counts, shape[1:])
		back := r.mirrored(kernels.Conv{Window: w.Window, Batch: 1, Channels: channels, Filters: channels}, shares)
		kernels.SumPool(back.Y, back.X, channels, &back.Window, r.Threads, r.floatScratch)
		return nil
	})
}
