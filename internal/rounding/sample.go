package rounding

import "qtool/internal/onnxio"

// Sampled holds a row for each input of a strip that stands for Share strips of its weight.
type Sampled struct {
	Strip
	values []float32
	Share  float64
}

// Sample copies evenly spaced strips, and leaves little of a mapped weight resident.
func (w Weight) Sample(most int) []Sampled {
	all := Strips(0, w.Outputs())
	samples := make([]Sampled, min(len(all), most))
	for i := range samples {
		s := all[i*len(all)/len(samples)]
		samples[i] = Sampled{s, make([]float32, w.Inputs()*s.Width()), float64(len(all)) / float64(len(samples))}
	}
	height := w.Inputs()
	if w.byInput {
		height = bandInputs
	}
	for input := 0; input < w.Inputs(); input += height {
		rows := min(height, w.Inputs()-input)
		for _, s := range samples {
			w.Load(s.values[input*s.Width():][:rows*s.Width()], s.Strip, input)
		}
		onnxio.Release(w.run(input*w.Outputs(), rows*w.Outputs()))
	}
	return samples
}

// Row returns the weights of one input.
func (s Sampled) Row(input int) []float32 { return s.values[input*s.Width():][:s.Width()] }
