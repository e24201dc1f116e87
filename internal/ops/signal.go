package ops

import (
	"errors"
	"fmt"
	"math"

	"gonum.org/v1/gonum/dsp/fourier"

	"qtool/internal/tensor"
)

func init() {
	register("DFT", 17, buildDFT)
	register("STFT", 17, buildSTFT)
	register("HannWindow", 17, cosineWindow(0.5, 0.5, 0))
	register("HammingWindow", 17, cosineWindow(25.0/46, 21.0/46, 0))
	register("BlackmanWindow", 17, cosineWindow(0.42, 0.5, 0.08))
	register("MelWeightMatrix", 17, buildMelWeightMatrix)
}

// spectrum transforms frames of one length.
type spectrum struct {
	fft   *fourier.CmplxFFT
	frame []complex128
	// bins is the number of coefficients kept.
	bins int
}

func newSpectrum(length int64, onesided bool) (*spectrum, error) {
	if length < 1 {
		return nil, fmt.Errorf("a transform cannot have length %d", length)
	}
	n := int(length)
	CheckedBytes(16, n)
	s := &spectrum{fourier.NewCmplxFFT(n), make([]complex128, n), n}
	if onesided {
		s.bins = n/2 + 1
	}
	return s, nil
}

// load fills the frame with count samples, cut or padded to its length. A sample has one part, or two if complex.
func (s *spectrum) load(samples []float64, count, step, parts int) {
	clear(s.frame)
	for i := range min(count, len(s.frame)) {
		if s.frame[i] = complex(samples[i*step], 0); parts == 2 {
			s.frame[i] += complex(0, samples[i*step+1])
		}
	}
}

// store writes the frame's transform as pairs of a real and an imaginary part.
func (s *spectrum) store(dst []float64, step int, inverse bool) {
	scale := 1.0
	if inverse {
		s.fft.Sequence(s.frame, s.frame)
		scale /= float64(len(s.frame))
	} else {
		s.fft.Coefficients(s.frame, s.frame)
	}
	for i, v := range s.frame[:s.bins] {
		dst[i*step], dst[i*step+1] = real(v)*scale, imag(v)*scale
	}
}

func buildDFT(s *Spec) (Kernel, error) {
	inverse, onesided, defaultAxis := s.Bool("inverse", false), s.Bool("onesided", false), -2
	if s.Opset < 20 {
		defaultAxis = s.Int("axis", 1)
	}
	if inverse && onesided {
		return nil, errors.New("unsupported attributes: inverse together with onesided")
	}
	return func(c *Call) error {
		given, err := scalarOr(c, 2, int64(defaultAxis))
		if err != nil {
			return err
		}
		axis, err := normAxis(int(given), c.In[0].Rank())
		if err != nil {
			return err
		}
		return fourierAlong(c, axis, inverse, onesided)
	}, nil
}

func fourierAlong(c *Call, axis int, inverse, onesided bool) error {
	x := c.In[0]
	last := x.Rank() - 1
	parts := x.Shape[last]
	if axis == last || parts != 1 && parts != 2 {
		return fmt.Errorf("%s is not a real or complex signal along axis %d", x, axis)
	}
	length, err := scalarOr(c, 1, int64(x.Shape[axis]))
	if err != nil {
		return err
	}
	s, err := newSpectrum(length, onesided)
	if err != nil {
		return err
	}
	shape := c.dims(x.Shape, 0)
	shape[axis], shape[last] = s.bins, 2
	outer, size, inner := x.Around(axis)
	inner /= parts
	src, dst := valuesAs[float64](c, x), Scratch[float64](c, tensor.Count(shape))
	for line := range outer * inner {
		s.load(src[(line/inner*size*inner+line%inner)*parts:], size, inner*parts, parts)
		s.store(dst[(line/inner*s.bins*inner+line%inner)*2:], inner*2, inverse)
	}
	storeOutput(c, 0, x.Type, dst, shape...)
	return nil
}

func buildSTFT(s *Spec) (Kernel, error) {
	onesided := s.Bool("onesided", true)
	return func(c *Call) error {
		x := c.In[0]
		// PyTorch's exporter leaves out the last axis of a real signal.
		if x.Rank() == 2 {
			x = x.Reshaped(x.Shape[0], x.Shape[1], 1)
		}
		if x.Rank() != 3 || x.Shape[2] != 1 && x.Shape[2] != 2 {
			return fmt.Errorf("%s is not a batch of real or complex signals", x)
		}
		var window []float64
		length := int64(x.Shape[1])
		if w := c.filledInput(2); w != nil {
			window, length = valuesAs[float64](c, w), int64(w.Len())
		}
		hop, hopErr := scalarAs[int64](c, c.In[1])
		length, lengthErr := scalarOr(c, 3, length)
		if err := errors.Join(hopErr, lengthErr); err != nil {
			return err
		}
		if hop < 1 || int(length) > x.Shape[1] || window != nil && len(window) != int(length) {
			return fmt.Errorf("frames of length %d and step %d do not suit the signal %s and a window of %d", length, hop, x, len(window))
		}
		transform, err := newSpectrum(length, onesided)
		if err == nil {
			transform.slide(c, x, window, int(hop))
		}
		return err
	}, nil
}

func (s *spectrum) slide(c *Call, x *tensor.Tensor, window []float64, hop int) {
	batch, size, parts := x.Shape[0], x.Shape[1], x.Shape[2]
	frames := (size-len(s.frame))/hop + 1
	src, dst := valuesAs[float64](c, x), Scratch[float64](c, batch*frames*s.bins*2)
	for f := range batch * frames {
		s.load(src[(f/frames*size+f%frames*hop)*parts:], len(s.frame), parts, parts)
		for i, w := range window {
			s.frame[i] *= complex(w, 0)
		}
		s.store(dst[f*s.bins*2:], 2, false)
	}
	storeOutput(c, 0, x.Type, dst, batch, frames, s.bins, 2)
}

// cosineWindow builds the window a0 - a1 cos(t) + a2 cos(2t).
func cosineWindow(a0, a1, a2 float64) Builder {
	return func(s *Spec) (Kernel, error) {
		to, periodic := s.elementType("output_datatype", tensor.Float32), s.Bool("periodic", true)
		return func(c *Call) error {
			size, err := scalarAs[int64](c, c.In[0])
			if err != nil {
				return err
			}
			window, period := Scratch[float64](c, int(size)), float64(size)
			if !periodic {
				period--
			}
			for i := range window {
				t := 2 * math.Pi * float64(i) / period
				window[i] = a0 - a1*math.Cos(t) + a2*math.Cos(2*t)
			}
			storeOutput(c, 0, to, window, len(window))
			return nil
		}, nil
	}
}

func buildMelWeightMatrix(s *Spec) (Kernel, error) {
	to := s.elementType("output_datatype", tensor.Float32)
	return func(c *Call) (err error) {
		var args [5]float64
		for i := range args {
			if args[i], err = scalarAs[float64](c, c.In[i]); err != nil {
				return err
			}
		}
		bands, length, rate := int(args[0]), args[1], args[2]
		bins, low, high := int(length)/2+1, 2595*math.Log10(1+args[3]/700), 2595*math.Log10(1+args[4]/700)
		edges := c.ints(bands + 2)
		for i := range edges {
			hertz := 700 * (math.Pow(10, (low+float64(i)*(high-low)/float64(len(edges)))/2595) - 1)
			if edges[i] = int(math.Floor((length + 1) * hertz / rate)); edges[i] < 0 || edges[i] >= bins {
				return fmt.Errorf("%.6g Hz is outside the spectrum at a sample rate of %v", hertz, rate)
			}
		}
		storeOutput(c, 0, to, melTriangles(c, edges, bins), bins, bands)
		return nil
	}, nil
}

// melTriangles returns a matrix whose column i rises from edges[i] to 1 at edges[i+1], and falls to edges[i+2].
func melTriangles(c *Call, edges []int, bins int) []float64 {
	bands := len(edges) - 2
	weights := Scratch[float64](c, bins*bands)
	clear(weights)
	for band := range bands {
		left, peak, right := edges[band], edges[band+1], edges[band+2]
		for bin := left; bin < peak; bin++ {
			weights[bin*bands+band] = float64(bin-left) / float64(peak-left)
		}
		weights[peak*bands+band] = 1
		for bin := peak + 1; bin < right; bin++ {
			weights[bin*bands+band] = float64(right-bin) / float64(right-peak)
		}
	}
	return weights
}
