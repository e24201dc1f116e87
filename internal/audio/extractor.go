package audio

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// Extractor makes a model's input from a stretch of a recording. It may be used from many goroutines.
type Extractor struct {
	// Rate is the sample rate that it takes, in hertz.
	Rate int
	// Window is the most samples that it takes, where it pads its features to a fixed size; else 0.
	Window int
	// Raw is set when the features are the samples themselves.
	Raw bool
	// Extract returns the features of a signal, padded to those of length samples.
	Extract func(signal []float32, length int) Features
}

// Features are the input for one signal, without a batch axis.
type Features struct {
	Values []float32
	Shape  []int
	// Steps is the length of the axis of time, on which the first Heard steps are not padding.
	Steps, Heard int
}

// Waveform returns the extractor that passes samples on as they are.
func Waveform(rate int) *Extractor { return waveform(rate, false, 0) }

func waveform(rate int, normalise bool, padding float32) *Extractor {
	extract := func(signal []float32, length int) Features {
		values := padded(signal, length, padding)
		if normalise {
			standardise(values[:len(signal)])
		}
		return Features{Values: values, Shape: []int{length}, Steps: length, Heard: len(signal)}
	}
	return &Extractor{Rate: rate, Raw: true, Extract: extract}
}

// padded returns a copy of values of the given length.
func padded(values []float32, length int, padding float32) []float32 {
	out := slices.Repeat([]float32{padding}, length)
	copy(out, values)
	return out
}

// varianceFloor keeps silence finite when it is standardised.
const varianceFloor = 1e-7

func standardise(signal []float32) {
	wide := make([]float64, len(signal))
	for i, v := range signal {
		wide[i] = float64(v)
	}
	mean, variance := stat.PopMeanVariance(wide, nil)
	for i, v := range wide {
		signal[i] = float32((v - mean) / math.Sqrt(variance+varianceFloor))
	}
}

// whisper gives [bands, frames] of log power over a window of fixed length.
func (c *config) whisper() *Extractor {
	// The bands end here at any rate, and all that is more than 80 dB under the peak is raised to that.
	const topHertz, decades = 8000, 8
	bank := &filterBank{window: hann(c.FFTSize, c.FFTSize, 1), hop: c.Hop, fftSize: c.FFTSize, bands: slaneyBands(c.FeatureSize, c.FFTSize, c.Rate, topHertz)}
	window := c.Seconds * c.Rate
	extract := func(signal []float32, _ int) Features {
		power := bank.power(mirrored(padded(signal, window, c.Padding), c.FFTSize/2))
		power = power[:len(power)-1]
		floor := 1e-10
		for _, frame := range power {
			floor = max(floor, floats.Max(frame)*math.Pow10(-decades))
		}
		values := make([]float32, c.FeatureSize*len(power))
		for t, frame := range power {
			for m, v := range frame {
				values[m*len(power)+t] = float32(math.Log10(max(v, floor))/4 + 1)
			}
		}
		heard := min((len(signal)+c.Hop-1)/c.Hop, len(power))
		return Features{Values: values, Shape: []int{c.FeatureSize, len(power)}, Steps: len(power), Heard: heard}
	}
	return &Extractor{Rate: c.Rate, Window: window, Extract: extract}
}

// mirrored adds n samples at each end, reflected about the end sample.
func mirrored(signal []float32, n int) []float32 {
	out := slices.Concat(signal[1:n+1], signal, signal[len(signal)-1-n:len(signal)-1])
	slices.Reverse(out[:n])
	slices.Reverse(out[len(out)-n:])
	return out
}

// Kaldi's frames are 25 ms long and 10 ms apart at 16 kHz, and its usual window is a power of Hann's.
const (
	kaldiRate, kaldiFrame, kaldiHop, kaldiFFTSize = 16000, 400, 160, 512
	poveyPower                                    = 0.85
	// int16Power is the power of a signal as 16-bit integers, over that of the same signal from -1 to 1.
	int16Power = 1 << 30
)

// kaldi returns an extractor of Kaldi's log filter banks. finish makes features of [frames][bands], padded to a
// number of frames. Those of the padding are left out, so that they have no part in a band's mean and variance.
func (c *config) kaldi(windowPower, gain float64, finish func(frames [][]float64, count int) Features) *Extractor {
	const floor = 0x1p-23
	bank := &filterBank{
		window: hann(kaldiFrame, kaldiFrame-1, windowPower), hop: kaldiHop, fftSize: kaldiFFTSize,
		bands: kaldiBands(c.Bands, kaldiFFTSize, c.Rate), kaldi: true,
	}
	extract := func(signal []float32, length int) Features {
		// A variance takes two frames, and the last chunk of a recording may be shorter.
		frames := bank.power(padded(signal, max(len(signal), kaldiFrame+kaldiHop), 0))
		for _, frame := range frames {
			for m, v := range frame {
				frame[m] = math.Log(max(v*gain, floor))
			}
		}
		return finish(frames, max(bank.frames(length), len(frames)))
	}
	return &Extractor{Rate: c.Rate, Extract: extract}
}

// spectrogramTransformer gives a fixed number of frames, scaled by fixed figures.
func (c *config) spectrogramTransformer() *Extractor {
	e := c.kaldi(1, 1, func(frames [][]float64, _ int) Features {
		f := stacked(frames, c.MaxFrames, 1, 0)
		for i := 0; c.Normalise && i < len(f.Values); i++ {
			f.Values[i] = (f.Values[i] - c.Mean) / (2 * c.Std)
		}
		return f
	})
	e.Window = kaldiFrame + (c.MaxFrames-1)*kaldiHop
	return e
}

// speechToText standardises each band over the recording.
func (c *config) speechToText() *Extractor {
	return c.kaldi(poveyPower, int16Power, func(frames [][]float64, count int) Features {
		scaleBands(frames, func(values []float64) (offset, divisor float64) {
			mean, std := stat.PopMeanStdDev(values, nil)
			if !c.NormaliseBands || !c.NormaliseMeans {
				mean = 0
			}
			// A band that never changes would become NaN.
			if !c.NormaliseBands || !c.NormaliseVariances || std == 0 {
				std = 1
			}
			return mean, std
		})
		return stacked(frames, count, 1, c.Padding)
	})
}

// seamless standardises each band, pads to an even number of frames, and joins neighbouring frames.
func (c *config) seamless() *Extractor {
	return c.kaldi(poveyPower, int16Power, func(frames [][]float64, count int) Features {
		scaleBands(frames, func(values []float64) (offset, divisor float64) {
			mean, variance := stat.MeanVariance(values, nil)
			return mean, math.Sqrt(variance + varianceFloor)
		})
		return stacked(frames, (count+count%2)/c.Stride, c.Stride, c.Padding)
	})
}

func scaleBands(frames [][]float64, scaling func(values []float64) (offset, divisor float64)) {
	values := make([]float64, len(frames))
	for m := range frames[0] {
		for t, frame := range frames {
			values[t] = frame[m]
		}
		offset, divisor := scaling(values)
		for _, frame := range frames {
			frame[m] = (frame[m] - offset) / divisor
		}
	}
}

// stacked lays frames out as [steps, stride*bands], cut or padded.
func stacked(frames [][]float64, steps, stride int, padding float32) Features {
	var values []float32
	for _, v := range slices.Concat(frames...) {
		values = append(values, float32(v))
	}
	width := stride * len(frames[0])
	return Features{Values: padded(values, steps*width, padding), Shape: []int{steps, width}, Steps: steps, Heard: min(len(frames)/stride, steps)}
}
