package rounding

import "qtool/internal/onnxio"

// sampled holds a row for each input of a strip that stands for share strips of its weight.
type sampled struct {
	strip
	values []float32
	share  float64
}

// sample copies evenly spaced strips, and leaves little of a mapped weight resident.
func (w Weight) sample(most int) []sampled {
	all := strips(0, w.Outputs())
	samples := make([]sampled, min(len(all), most))
	for i := range samples {
		s := all[i*len(all)/len(samples)]
		samples[i] = sampled{s, make([]float32, w.Inputs()*s.width()), float64(len(all)) / float64(len(samples))}
	}
	height := w.Inputs()
	if w.byInput {
		height = bandInputs
	}
	for input := 0; input < w.Inputs(); input += height {
		rows := min(height, w.Inputs()-input)
		for _, s := range samples {
			w.load(s.values[input*s.width():][:rows*s.width()], s.strip, input)
		}
		onnxio.Release(w.run(input*w.Outputs(), rows*w.Outputs()))
	}
	return samples
}

func (s sampled) row(input int) []float32 { return s.values[input*s.width():][:s.width()] }

func (s sampled) addEnergy(energy []float64) {
	for input := range energy {
		for _, v := range s.row(input) {
			energy[input] += s.share * float64(v) * float64(v)
		}
	}
}
