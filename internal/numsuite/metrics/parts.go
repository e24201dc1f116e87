package metrics

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"qtool/internal/kernels"
	"qtool/internal/quant"
	"qtool/internal/text"
)

// Flag is a fault that the figures of a whole tensor can hide.
type Flag struct {
	Kind string `json:"kind"`
	// Message is a clause that follows the tensor's name.
	Message string `json:"message"`
	// Channels are indices along Axis.
	Axis     *int  `json:"axis,omitempty"`
	Channels []int `json:"channels,omitempty"`
}

// The kinds of flag.
const (
	DeadChannels = "dead-channels"
	SmallScale   = "small-scale"
	NonFinite    = "non-finite"
	Saturation   = "saturation"
)

const (
	// LongestAxis bounds the memory of the figures for each channel.
	LongestAxis = 4096
	// fewestValues is the least that a channel must have held before it is judged.
	fewestValues = 8
	// A part is small when its power is this many decibels under the largest's, and harmed when its SQNR is
	// under PoorSQNR and harmGap under the whole tensor's.
	smallGap, harmGap = 25.0, 10.0
)

// include widens s to hold v.
func include(s *quant.Extent, v quant.Extent) {
	if v.Lo < s.Lo {
		s.Lo = v.Lo
	}
	if v.Hi > s.Hi {
		s.Hi = v.Hi
	}
}

// part sums one channel.
type part struct {
	signal, noise float64
	count         int
	want, got     quant.Extent
}

func newParts(n int) []part {
	none := quant.Extent{Lo: math.MaxFloat32, Hi: -math.MaxFloat32}
	return slices.Repeat([]part{{want: none, got: none}}, n)
}

// isSilent reports whether a channel is zero in all but name, as weight decay leaves some: under a millionth, and a
// millionth of the largest channel. float16 makes zeros of those.
func (c part) isSilent(largestSignal float64) bool {
	const millionthSquared = 1e-12
	return c.signal < millionthSquared*min(float64(c.count), largestSignal)
}

// shortestRun is the length from which five vector routines are quicker than one loop.
const shortestRun = 64

// add includes the pairs of values that are both finite.
func (c *part) add(want, got []float32) {
	var d kernels.Differences
	if len(want) >= shortestRun {
		d.Compare(want, got)
	}
	if int(d.Count) == len(want) {
		c.signal, c.noise, c.count = c.signal+d.Signal, c.noise+d.Noise, c.count+len(want)
		include(&c.want, quant.Extent{Lo: kernels.Least(want), Hi: kernels.Greatest(want)})
		include(&c.got, quant.Extent{Lo: kernels.Least(got), Hi: kernels.Greatest(got)})
		return
	}
	for i, x := range want {
		if e := float64(x) - float64(got[i]); e-e == 0 {
			c.signal, c.noise, c.count = c.signal+float64(x)*float64(x), c.noise+e*e, c.count+1
			include(&c.want, quant.Extent{Lo: x, Hi: x})
			include(&c.got, quant.Extent{Lo: got[i], Hi: got[i]})
		}
	}
}

// parts holds an output's channels along every axis that might be its channel axis; the others are nil.
type parts [][]part

// splitParts sums one sample along each axis after the batch's, up to but not including end.
func splitParts(want, got []float32, shape []int, end int) parts {
	p, inner := make(parts, len(shape)), len(want)
	for axis, size := range shape[:end] {
		if inner == 0 {
			break
		}
		if inner /= size; size > 1 && size <= LongestAxis && (axis > 0 || len(shape) == 1) {
			p[axis] = sumAlong(want, got, size, inner)
		}
	}
	return p
}

func sumAlong(want, got []float32, size, inner int) []part {
	channels := newParts(size)
	for start, k := 0, 0; start < len(want); start += inner {
		channels[k].add(want[start:start+inner], got[start:start+inner])
		if k++; k == size {
			k = 0
		}
	}
	return channels
}

// add includes a sample. An axis whose length varies holds positions rather than channels, and is dropped.
func (p *parts) add(sample parts) {
	if *p == nil {
		*p = sample
		return
	}
	for axis, channels := range *p {
		if len(sample) != len(*p) || len(sample[axis]) != len(channels) {
			(*p)[axis] = nil
			continue
		}
		for i, s := range sample[axis] {
			c := &channels[i]
			c.signal, c.noise, c.count = c.signal+s.signal, c.noise+s.noise, c.count+s.count
			include(&c.want, s.want)
			include(&c.got, s.got)
		}
	}
}

// flags finds the channels that died and those drowned by larger ones, in a tensor of the given SQNR.
func (p parts) flags(whole float64) []Flag {
	var flags []Flag
	dead := func(c part, _ float64) bool { return c.want.Hi > c.want.Lo && c.got.Hi == c.got.Lo }
	if axis, found := p.most(dead); found != nil {
		flags = append(flags, channelFlag(DeadChannels, axis, found, len(p[axis]), "constant in the candidate but not in the reference"))
	}
	drowned := func(c part, largest float64) bool {
		return c.signal > 0 && Decibels(largest, c.signal) > smallGap && Decibels(c.signal, c.noise) < min(PoorSQNR, whole-harmGap)
	}
	if axis, found := p.most(drowned); found != nil {
		var signal, noise float64
		for _, i := range found {
			signal, noise = signal+p[axis][i].signal, noise+p[axis][i].noise
		}
		state := fmt.Sprintf("on a much smaller scale than the rest, with an SQNR of %.1f dB", Decibels(signal, noise))
		flags = append(flags, channelFlag(SmallScale, axis, found, len(p[axis]), state))
	}
	return flags
}

// most returns the axis with the largest share of faulty channels, and those channels.
func (p parts) most(faulty func(c part, largestSignal float64) bool) (axis int, found []int) {
	for a, channels := range p {
		var largest float64
		for _, c := range channels {
			largest = max(largest, c.signal)
		}
		var here []int
		for i, c := range channels {
			if c.count >= fewestValues && !c.isSilent(largest) && faulty(c, largest) {
				here = append(here, i)
			}
		}
		if here != nil && (found == nil || len(here)*len(p[axis]) > len(found)*len(channels)) {
			axis, found = a, here
		}
	}
	return axis, found
}

func channelFlag(kind string, axis int, channels []int, of int, state string) Flag {
	message := fmt.Sprintf("has %s of the %d along axis %d %s", CountChannels(channels), of, axis, state)
	return Flag{Kind: kind, Message: message, Axis: &axis, Channels: channels}
}

// CountChannels words a list of channels for a flag.
func CountChannels(channels []int) string {
	names := make([]string, len(channels))
	for i, c := range channels {
		names[i] = strconv.Itoa(c)
	}
	return fmt.Sprintf("%s (%s)", text.Count(len(channels), "channel"), text.Some(names, 4))
}

// NonFiniteFlags returns the flag that m calls for, if any. m may be nil.
func NonFiniteFlags(m *Metrics) []Flag {
	if m == nil || m.NonFinite == 0 {
		return nil
	}
	return []Flag{{Kind: NonFinite, Message: "is NaN or infinite in one model only, in " + text.Count(int(m.NonFinite), "element")}}
}
