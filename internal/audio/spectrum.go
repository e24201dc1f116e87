package audio

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"
	"gonum.org/v1/gonum/floats"
)

// filterBank turns a signal into frames of power in mel bands. It may be used from many goroutines.
type filterBank struct {
	window       []float64
	hop, fftSize int
	bands        []band
	// kaldi takes the mean out of each frame, and then emphasises its high frequencies.
	kaldi bool
}

// band weighs a run of frequency bins.
type band struct {
	first   int
	weights []float64
}

// frames returns the number of whole windows in length samples.
func (f *filterBank) frames(length int) int {
	if length < len(f.window) {
		return 0
	}
	return 1 + (length-len(f.window))/f.hop
}

// power returns [frames][bands].
func (f *filterBank) power(signal []float32) [][]float64 {
	fft, padded := fourier.NewFFT(f.fftSize), make([]float64, f.fftSize)
	frame, bins := padded[:len(f.window)], make([]float64, f.fftSize/2+1)
	var spectrum []complex128
	out := make([][]float64, f.frames(len(signal)))
	for t := range out {
		out[t] = make([]float64, len(f.bands))
		samples := signal[t*f.hop:][:len(frame)]
		// Most of a padded recording is silence.
		if !slices.ContainsFunc(samples, func(v float32) bool { return v != 0 }) {
			continue
		}
		for i, v := range samples {
			frame[i] = float64(v)
		}
		if f.kaldi {
			emphasise(frame)
		}
		floats.Mul(frame, f.window)
		spectrum = fft.Coefficients(spectrum, padded)
		for k, c := range spectrum {
			bins[k] = real(c)*real(c) + imag(c)*imag(c)
		}
		for m, b := range f.bands {
			out[t][m] = floats.Dot(b.weights, bins[b.first:][:len(b.weights)])
		}
	}
	return out
}

func emphasise(frame []float64) {
	const coefficient = 0.97
	floats.AddConst(-floats.Sum(frame)/float64(len(frame)), frame)
	for i := len(frame) - 1; i >= 0; i-- {
		frame[i] -= coefficient * frame[max(i-1, 0)]
	}
}

// hann returns a Hann window whose cosine has the given period, raised to a power.
func hann(length, period int, power float64) []float64 {
	window := make([]float64, length)
	for i := range window {
		window[i] = math.Pow(0.5-0.5*math.Cos(2*math.Pi*float64(i)/float64(period)), power)
	}
	return window
}

// slaneyBands returns triangles of equal area from 0 to top hertz, on a scale that is linear up to 1 kHz.
func slaneyBands(count, fftSize, rate int, top float64) []band {
	const knee, kneeMel = 1000.0, 15.0
	step := math.Log(6.4) / 27
	edges := floats.Span(make([]float64, count+2), 0, kneeMel*min(top/knee, 1)+math.Log(max(top/knee, 1))/step)
	for i, mel := range edges {
		edges[i] = knee * min(mel/kneeMel, 1) * math.Exp(max(mel-kneeMel, 0)*step)
	}
	bands := triangles(edges, floats.Span(make([]float64, fftSize/2+1), 0, float64(rate/2)))
	for m, b := range bands {
		floats.Scale(2/(edges[m+2]-edges[m]), b.weights)
	}
	return bands
}

// kaldiBands returns triangles of height 1 from 20 Hz up, which are straight on the mel scale.
func kaldiBands(count, fftSize, rate int) []band {
	mel := func(hertz float64) float64 { return 1127 * math.Log1p(hertz/700) }
	bins := make([]float64, fftSize/2+1)
	for k := range bins {
		bins[k] = mel(float64(k*rate) / float64(fftSize))
	}
	return triangles(floats.Span(make([]float64, count+2), mel(20), mel(float64(rate/2))), bins)
}

// triangles returns a band for each three neighbouring edges. bins holds each bin's place among the edges.
func triangles(edges, bins []float64) []band {
	bands := make([]band, len(edges)-2)
	for m := range bands {
		low, peak, high := edges[m], edges[m+1], edges[m+2]
		bands[m].first, _ = slices.BinarySearch(bins, low)
		end, _ := slices.BinarySearch(bins, high)
		for _, at := range bins[bands[m].first:end] {
			bands[m].weights = append(bands[m].weights, min((at-low)/(peak-low), (high-at)/(high-peak)))
		}
	}
	return bands
}
