package search

import (
	"math"
	"slices"
)

// Option is what one way of running something adds to the model. Time and Size are in one unit, so that they add up.
type Option struct{ Noise, Time, Size float64 }

// Cost is all that is paid for the option.
func (o Option) Cost() float64 { return o.Time + o.Size }

func (o *Option) add(other Option) {
	o.Noise += other.Noise
	o.Time += other.Time
	o.Size += other.Size
}

// Layer lists the ways in which a layer may run. Only under the first does it use the quantizers that name it.
type Layer []Option

// NoLayer is the Producer of a value that is computed in float whatever is chosen.
const NoLayer = -1

// Quantizer is on a value for as long as the layer that writes it, or any that reads it, keeps its first option.
// This ties neighbours together: lifting one alone removes none of the quantizer's noise, and adds conversions.
type Quantizer struct {
	Producer int
	Readers  []int
	// ReadAsFloat is set when something wants the value as floats whatever is chosen.
	ReadAsFloat bool
	Noise       float64
	// Quantize is the time to make the integers from floats, and Dequantize that to make floats of them.
	Quantize, Dequantize float64
}

// Need says that a layer can keep its first option only while another does.
type Need struct{ Layer, Needed int }

// Problem is a model as the search sees it. Noises add up, as those of independent errors do.
type Problem struct {
	Layers     []Layer
	Quantizers []Quantizer
	Needs      []Need
}

// Choice holds the index of each layer's option.
type Choice []int

// Total returns the noise and the cost of the whole model under a choice.
func (p *Problem) Total(c Choice) (total Option) {
	for i, l := range p.Layers {
		total.add(l[c[i]])
	}
	for _, q := range p.Quantizers {
		written := q.Producer != NoLayer && c[q.Producer] == 0
		asIntegers := slices.ContainsFunc(q.Readers, func(i int) bool { return c[i] == 0 })
		asFloats := q.ReadAsFloat || slices.ContainsFunc(q.Readers, func(i int) bool { return c[i] != 0 })
		if written || asIntegers {
			total.Noise += q.Noise
		}
		if asIntegers && !written {
			total.Time += q.Quantize
		}
		if written && asFloats {
			total.Time += q.Dequantize
		}
	}
	return total
}

// Cheapest returns the choice with the least cost + price * noise. Every term is on one layer, or on whether any or
// all of a quantizer's layers keep their first option, so a minimum cut finds it exactly. Ties go to the first option.
func (p *Problem) Cheapest(price float64) Choice { return p.cheapest(&closure{}, price) }

func (p *Problem) cheapest(c *closure, price float64) Choice {
	c.reset()
	value := func(o Option) float64 { return o.Cost() + price*o.Noise }
	choice := make(Choice, len(p.Layers))
	// Item i of the closure is layer i keeping its first option.
	for i, l := range p.Layers {
		if len(l) == 1 {
			c.add(math.Inf(-1))
			continue
		}
		choice[i] = 1
		for j := 2; j < len(l); j++ {
			if value(l[j]) < value(l[choice[i]]) {
				choice[i] = j
			}
		}
		c.add(value(l[0]) - value(l[choice[i]]))
	}
	for _, q := range p.Quantizers {
		q.addTo(c, price)
	}
	for _, n := range p.Needs {
		c.require(n.Layer, n.Needed)
	}
	for i, kept := range c.lightest()[:len(p.Layers)] {
		if kept {
			choice[i] = 0
		}
	}
	return choice
}

// addTo charges Quantize whenever the quantizer is there, and gives it back if the producer writes the integers.
// The producer then pays Dequantize, and gets that back if every reader takes them.
func (q Quantizer) addTo(c *closure, price float64) {
	present := c.add(price*q.Noise + q.Quantize)
	for _, reader := range q.Readers {
		c.require(reader, present)
	}
	if q.Producer == NoLayer {
		return
	}
	c.require(q.Producer, present)
	c.weights[q.Producer] += q.Dequantize - q.Quantize
	if q.ReadAsFloat {
		return
	}
	throughout := c.add(-q.Dequantize)
	c.require(throughout, q.Producer)
	for _, reader := range q.Readers {
		c.require(throughout, reader)
	}
}

// Point is a choice with its total.
type Point struct {
	Option
	Choice Choice
}

// mostPoints bounds the cuts that Frontier makes, which keeps its time linear in the layers.
const mostPoints = 96

// Frontier returns choices that no other beats on both noise and cost, from the cheapest to the most accurate.
// It fills the widest gaps first, by decibels and by cost.
func (p *Problem) Frontier() []Point {
	var cuts closure
	at := func(price float64) Point {
		c := p.cheapest(&cuts, price)
		return Point{p.Total(c), c}
	}
	cheapest := at(0)
	if !(cheapest.Noise > 0) {
		return []Point{cheapest}
	}
	// At this price, a millionth of the noise is worth more than a hundred times the whole cost.
	points := []Point{cheapest, at(1e8 * max(cheapest.Cost(), 1) / cheapest.Noise)}
	if !(points[1].Noise < cheapest.Noise) {
		return points[:1]
	}
	// closed[i] is set once nothing lies between points i and i+1.
	closed := []bool{false}
	for range mostPoints {
		i := widestGap(points, closed)
		if i < 0 {
			break
		}
		a, b := points[i], points[i+1]
		between := at((b.Cost() - a.Cost()) / (a.Noise - b.Noise))
		if between.Noise < a.Noise && between.Noise > b.Noise && between.Cost() < b.Cost() {
			points, closed = slices.Insert(points, i+1, between), slices.Insert(closed, i, false)
		} else {
			closed[i] = true
		}
	}
	return points
}

// negligibleNoise is 60 dB down. Gaps beyond it are not worth filling.
const negligibleNoise = 1e-6

func widestGap(points []Point, closed []bool) int {
	widest, most := -1, 0.0
	for i := range closed {
		a, b := points[i], points[i+1]
		width := math.Log(max(a.Noise, negligibleNoise)/max(b.Noise, negligibleNoise)) * math.Log(b.Cost()/a.Cost())
		if !closed[i] && width > most {
			widest, most = i, width
		}
	}
	return widest
}
