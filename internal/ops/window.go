package ops

import (
	"fmt"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// windowAttrs are the attributes that convolutions and pools share. A nil list takes its default.
type windowAttrs struct {
	autoPad                          string
	kernel, strides, dilations, pads []int
	ceil                             bool
}

// maxWindowSetting keeps the products of a window's settings far from overflow.
const maxWindowSetting = 1 << 20

func readWindow(s *Spec) (*windowAttrs, error) {
	a := &windowAttrs{autoPad: s.Choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"),
		kernel: s.Ints("kernel_shape"), strides: s.Ints("strides"), dilations: s.Ints("dilations"), pads: s.Ints("pads")}
	return a, a.validate()
}

func (a *windowAttrs) validate() error {
	outside := func(least int) func(int) bool {
		return func(v int) bool { return v < least || v > maxWindowSetting }
	}
	if slices.ContainsFunc(slices.Concat(a.kernel, a.strides, a.dilations), outside(1)) || slices.ContainsFunc(a.pads, outside(0)) {
		return fmt.Errorf("invalid window: kernel %v, strides %v, dilations %v, pads %v", a.kernel, a.strides, a.dilations, a.pads)
	}
	if len(a.kernel) > len(kernels.Window{}) {
		return fmt.Errorf("unsupported window of %d axes", len(a.kernel))
	}
	return nil
}

// placedWindow is a window on an input of known size.
type placedWindow struct {
	kernels.Window
	rank int
	// after is the padding at the end of each axis.
	after [3]int
}

// axes returns the axes that the window really has.
func (w *placedWindow) axes() []kernels.Axis { return w.Window[len(w.Window)-w.rank:] }

// shapeOf returns the shape of the window's output, or with inputs set of its input.
func (w *placedWindow) shapeOf(c *Call, batch, channels int, inputs bool) []int {
	shape := append(c.ints(2 + w.rank)[:0], batch, channels)
	for _, a := range w.axes() {
		if inputs {
			a.Out = a.In
		}
		shape = append(shape, a.Out)
	}
	return shape
}

func settingAt(list []int, i, fallback int) int {
	if len(list) == 0 {
		return fallback
	}
	return list[i]
}

// unsized returns the window with the attributes' settings, and the sizes of input and output still to be set.
func (a *windowAttrs) unsized(rank int, kernel []int) (placedWindow, error) {
	w := placedWindow{Window: kernels.Window{kernels.UnitAxis, kernels.UnitAxis, kernels.UnitAxis}, rank: rank}
	if rank < 1 || rank > len(w.Window) {
		return w, fmt.Errorf("unsupported input of rank %d", rank+2)
	}
	fits := func(list []int, n int) bool { return len(list) == 0 || len(list) == n }
	if len(kernel) != rank || slices.Contains(kernel, 0) || len(a.kernel) > 0 && !slices.Equal(kernel, a.kernel) ||
		!fits(a.strides, rank) || !fits(a.dilations, rank) || !fits(a.pads, 2*rank) {
		return w, fmt.Errorf("a kernel of shape %v and the window's attributes do not suit an input of rank %d", slices.Clone(kernel), rank+2)
	}
	for i := range rank {
		at := len(w.Window) - rank + i
		w.Window[at] = kernels.Axis{Kernel: kernel[i], Stride: settingAt(a.strides, i, 1), Dilation: settingAt(a.dilations, i, 1)}
		if a.autoPad != "VALID" {
			w.Window[at].Pad, w.after[at] = settingAt(a.pads, i, 0), settingAt(a.pads, rank+i, 0)
		}
	}
	return w, nil
}

func (a *windowAttrs) same() bool { return a.autoPad == "SAME_UPPER" || a.autoPad == "SAME_LOWER" }

// splitPadding shares total padding between the two ends of an axis.
func (a *windowAttrs) splitPadding(total int) (before, after int) {
	if a.autoPad == "SAME_UPPER" {
		return total / 2, total - total/2
	}
	return total - total/2, total / 2
}

func windowReach(a *kernels.Axis) int { return (a.Kernel-1)*a.Dilation + 1 }

// place sets the window on an input of the given shape, which starts with batch and channels.
func (a *windowAttrs) place(shape, kernel []int) (placedWindow, error) {
	w, err := a.unsized(len(shape)-2, kernel)
	if err != nil {
		return w, err
	}
	for i, size := range shape[2:] {
		axis, after := &w.axes()[i], &w.after[len(w.after)-w.rank+i]
		axis.In = size
		if a.same() {
			axis.Out = (size + axis.Stride - 1) / axis.Stride
			axis.Pad, *after = a.splitPadding(max(0, (axis.Out-1)*axis.Stride+windowReach(axis)-size))
			continue
		}
		room := size + axis.Pad + *after - windowReach(axis)
		if a.ceil {
			room += axis.Stride - 1
		}
		if room < 0 {
			return w, fmt.Errorf("a kernel of shape %v does not fit an input of shape %v", slices.Clone(kernel), slices.Clone(shape))
		}
		axis.Out = room/axis.Stride + 1
		// Rounding up must not add a window that starts in the padding at the end.
		if a.ceil && axis.Position(axis.Out-1, 0) >= size {
			axis.Out--
		}
	}
	return w, nil
}

// ConvWindow returns the geometry of a Conv node for an input and weights of the given shapes.
func ConvWindow(n *ir.Node, input, weights []int) (kernels.Window, error) {
	attrs, err := readWindow(&Spec{Node: n, read: map[string]bool{}})
	if err != nil {
		return kernels.Window{}, err
	}
	w, err := attrs.place(input, weights[min(2, len(weights)):])
	return w.Window, err
}

// floatScratch is a kernels.Scratch.
func (c *Call) floatScratch(n int) []float32 { return Scratch[float32](c, n) }

// optionalFloats returns the values of a float32 tensor that may be left out.
func optionalFloats(t *tensor.Tensor) []float32 {
	if t == nil {
		return nil
	}
	return tensor.Data[float32](t)
}
