package vorbis

import (
	"math"
	"math/cmplx"
	"slices"

	"gonum.org/v1/gonum/dsp/fourier"
)

// Mono decodes packets of sound until it has length samples, and returns the mean of the channels.
func (d *Decoder) Mono(packets [][]byte, length int) []float32 {
	transforms := [2]*transform{newTransform(d.blockSizes[0]), newTransform(d.blockSizes[1])}
	// signal has room in front for the first block, at whose centre the sound starts.
	start := d.blockSizes[1]
	signal, centre, previous := make([]float32, start), start, 0
	for _, packet := range packets {
		r := &bitReader{data: packet}
		isHeader := r.flag()
		m := pick(r, d.modes, r.read(width(len(d.modes)-1)))
		// Each side of a long block's window suits the size of the block on that side.
		before, after := r.read(m.size), r.read(m.size)
		if isHeader || r.err != nil {
			continue
		}
		size := d.blockSizes[m.size]
		block := transforms[m.size].invert(d.spectrum(r, m.mapping, size/2))
		fadeIn(block, transforms[before].slope)
		slices.Reverse(block)
		fadeIn(block, transforms[after].slope)
		slices.Reverse(block)

		if previous > 0 {
			centre += previous/4 + size/4
		}
		previous = size
		signal = append(signal, make([]float32, max(centre+size/2-len(signal), 0))...)
		for i, v := range block {
			signal[centre-size/2+i] += float32(v)
		}
		if centre-start >= length {
			break
		}
	}
	return signal[start:centre]
}

// spectrum returns the mean of the channels' spectra, which is the spectrum of their mean.
func (d *Decoder) spectrum(r *bitReader, m *mapping, bins int) []float64 {
	outlines, coded, spectra := make([][]int, d.channels), make([]bool, d.channels), make([][]float32, d.channels)
	for channel, submap := range m.submapOf {
		outlines[channel] = m.floors[submap].read(r)
		coded[channel], spectra[channel] = outlines[channel] != nil, make([]float32, bins)
	}
	for _, pair := range m.couplings {
		either := coded[pair[0]] || coded[pair[1]]
		coded[pair[0]], coded[pair[1]] = either, either
	}
	for submap, residue := range m.residues {
		residue.read(r, inSubmap(m, submap, spectra), inSubmap(m, submap, coded))
	}
	for _, pair := range slices.Backward(m.couplings) {
		uncouple(spectra[pair[0]], spectra[pair[1]])
	}
	mean := make([]float64, bins)
	for channel, submap := range m.submapOf {
		if outlines[channel] == nil {
			continue
		}
		m.floors[submap].apply(spectra[channel], outlines[channel])
		for k, v := range spectra[channel] {
			mean[k] += float64(v) / float64(d.channels)
		}
	}
	return mean
}

func inSubmap[T any](m *mapping, submap int, byChannel []T) (chosen []T) {
	for channel, item := range byChannel {
		if m.submapOf[channel] == submap {
			chosen = append(chosen, item)
		}
	}
	return chosen
}

// uncouple turns magnitudes and angles into two channels.
func uncouple(magnitudes, angles []float32) {
	for k, magnitude := range magnitudes {
		step := angles[k]
		if magnitude <= 0 {
			step = -step
		}
		if angles[k] > 0 {
			angles[k] = magnitude - step
		} else {
			magnitudes[k], angles[k] = magnitude+step, magnitude
		}
	}
}

// fadeIn applies a window's slope, centred on the end of the block's first quarter.
func fadeIn(block, slope []float64) {
	first := len(block)/4 - len(slope)/2
	clear(block[:first])
	for i, gain := range slope {
		block[first+i] *= gain
	}
}

// transform is the inverse MDCT for blocks of one size, with the rising half of their window.
type transform struct {
	fft      *fourier.CmplxFFT
	twiddles []complex128
	slope    []float64
}

func newTransform(size int) *transform {
	t := &transform{fft: fourier.NewCmplxFFT(size / 4), twiddles: make([]complex128, size/4), slope: make([]float64, size/2)}
	for k := range t.twiddles {
		t.twiddles[k] = cmplx.Rect(1, -2*math.Pi*(float64(k)+0.125)/float64(size))
	}
	for i := range t.slope {
		sine := math.Sin(math.Pi * (float64(i) + 0.5) / float64(size))
		t.slope[i] = math.Sin(math.Pi / 2 * sine * sine)
	}
	return t
}

// invert overwrites spectrum with its DCT-IV, by way of an FFT of half the length, and unfolds that into a block.
func (t *transform) invert(spectrum []float64) []float64 {
	n, pairs := len(spectrum), make([]complex128, len(t.twiddles))
	for k, twiddle := range t.twiddles {
		pairs[k] = complex(spectrum[2*k], spectrum[n-1-2*k]) * twiddle
	}
	for k, c := range t.fft.Coefficients(pairs, pairs) {
		c *= t.twiddles[k]
		spectrum[2*k], spectrum[n-1-2*k] = real(c), -imag(c)
	}
	block := make([]float64, 2*n)
	for i, v := range spectrum {
		block[3*n/2-1-i] = -v
		if i < n/2 {
			block[3*n/2+i] = -v
		} else {
			block[i-n/2] = v
		}
	}
	return block
}
