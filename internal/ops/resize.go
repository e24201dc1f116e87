package ops

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("Upsample", 7, buildResize)
	register("Resize", 10, buildResize)
}

// resizer holds the attributes of Resize and Upsample.
type resizer struct {
	mode, transform, rounding, policy string
	cubicA, extrapolation             float32
	antialias, excludeOutside         bool
	axes                              []int
}

// resizeAxis says what becomes of one axis.
type resizeAxis struct {
	in, out int
	scale   float32
	// length is out before it was rounded to a whole number.
	length float32
	// start and end bound the region of interest, as fractions of the input.
	start, end float32
}

// resizeSettings returns the inputs that give a call its sizes. Those that it lacks are nil.
type resizeSettings func(c *Call) (roi, scales, sizes *tensor.Tensor)

func buildResize(s *Spec) (Kernel, error) {
	r, settings := readResize(s)
	return func(c *Call) error {
		roi, scales, sizes := settings(c)
		return r.run(c, roi, scales, sizes)
	}, nil
}

// readUpsample serves Upsample and the first Resize, which have one fixed way to place samples.
func readUpsample(s *Spec) (*resizer, resizeSettings) {
	r := &resizer{mode: s.Choice("mode", "nearest", "linear"), transform: "asymmetric", rounding: "legacy"}
	if s.Opset >= 9 {
		return r, func(c *Call) (_, scales, _ *tensor.Tensor) { return nil, c.In[1], nil }
	}
	s.Require("scales")
	fixed := tensor.Vector(attr[[]float32](s, "scales", nil)...)
	return r, func(*Call) (_, scales, _ *tensor.Tensor) { return nil, fixed, nil }
}

func readResize(s *Spec) (*resizer, resizeSettings) {
	if s.Node.Op == "Upsample" || s.Opset < 11 {
		return readUpsample(s)
	}
	r := &resizer{
		mode: s.Choice("mode", "nearest", "linear", "cubic"),
		transform: s.Choice("coordinate_transformation_mode", "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
			"align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
		rounding:       s.Choice("nearest_mode", "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
		policy:         s.Choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller"),
		cubicA:         s.Float("cubic_coeff_a", -0.75),
		extrapolation:  s.Float("extrapolation_value", 0),
		antialias:      s.Bool("antialias", false),
		excludeOutside: s.Bool("exclude_outside", false),
		axes:           s.Ints("axes"),
	}
	return r, func(c *Call) (roi, scales, sizes *tensor.Tensor) {
		return c.filledInput(1), c.filledInput(2), c.filledInput(3)
	}
}

// filledInput returns input i, or nil when it is left out or empty, as older exporters write it.
func (c *Call) filledInput(i int) *tensor.Tensor {
	if t := c.Input(i); t != nil && t.Len() > 0 {
		return t
	}
	return nil
}

func (r *resizer) run(c *Call, roi, scales, sizes *tensor.Tensor) error {
	x := c.In[0]
	plan, err := r.plan(c, roi, scales, sizes)
	if err != nil {
		return err
	}
	if r.mode != "nearest" {
		return r.interpolate(c, plan)
	}
	maps := make([][]int, len(plan))
	for axis, a := range plan {
		if !a.unchanged() {
			maps[axis] = r.nearestMap(c, a)
		}
	}
	c.remap(0, x, maps, tensor.Cast(tensor.Scalar(r.extrapolation), x.Type).Bytes)
	return nil
}

func (a resizeAxis) unchanged() bool { return a.scale == 1 && a.start == 0 && a.end == 1 }

func (r *resizer) plan(c *Call, roi, scales, sizes *tensor.Tensor) ([]resizeAxis, error) {
	x := c.In[0]
	axes, err := c.axesOrAll(r.axes, x.Rank())
	if err != nil {
		return nil, err
	}
	plan := make([]resizeAxis, x.Rank())
	for axis, size := range x.Shape {
		plan[axis] = resizeAxis{in: size, out: size, scale: 1, length: float32(size), end: 1}
	}
	switch {
	case scales != nil && sizes == nil && scales.Len() == len(axes):
		err = resizeByScales(plan, axes, valuesAs[float32](c, scales))
	case sizes != nil && scales == nil && sizes.Len() == len(axes):
		err = r.resizeToSizes(plan, axes, c.intsOf(sizes))
	default:
		err = fmt.Errorf("wanted either scales or sizes, one for each of %d axes", len(axes))
	}
	if err != nil || r.transform != "tf_crop_and_resize" {
		return plan, err
	}
	if roi == nil || roi.Len() != 2*len(axes) {
		return nil, fmt.Errorf("tf_crop_and_resize wants a roi of %d values", 2*len(axes))
	}
	bounds := valuesAs[float32](c, roi)
	for k, axis := range axes {
		plan[axis].start, plan[axis].end = bounds[k], bounds[len(axes)+k]
	}
	return plan, nil
}

func resizeByScales(plan []resizeAxis, axes []int, scales []float32) error {
	for k, axis := range axes {
		a := &plan[axis]
		if a.scale, a.length = scales[k], scales[k]*float32(a.in); !(a.scale > 0 && a.length <= float32(MaxTensorBytes)) {
			return fmt.Errorf("the scale %v is out of range", a.scale)
		}
		if a.scale != 1 {
			a.out = int(a.length)
		}
	}
	return nil
}

func (r *resizer) resizeToSizes(plan []resizeAxis, axes, sizes []int) error {
	scales := make([]float32, len(axes))
	for k, axis := range axes {
		a := &plan[axis]
		if a.in == 0 && sizes[k] != 0 {
			return errors.New("an empty axis cannot be resized")
		}
		if a.in != sizes[k] {
			a.out, a.length, a.scale = sizes[k], float32(sizes[k]), float32(sizes[k])/float32(a.in)
		}
		scales[k] = a.scale
	}
	if r.policy == "stretch" {
		return nil
	}
	scale := slices.Max(scales)
	if r.policy == "not_larger" {
		scale = slices.Min(scales)
	}
	for _, axis := range axes {
		a := &plan[axis]
		a.scale, a.length = scale, scale*float32(a.in)
		a.out = int(math.Round(float64(a.length)))
	}
	return nil
}

// source returns the position in the input of output element i, and whether that is inside the crop. It works
// in float32, unfused, as ONNX Runtime does: the last bit decides which neighbour is nearest.
func (r *resizer) source(a resizeAxis, i int) (float64, bool) {
	x, last, length := float32(i), float32(a.in-1), float32(a.out)
	switch {
	case r.transform == "asymmetric":
		x /= a.scale
	case r.transform == "tf_half_pixel_for_nn":
		x = (x + 0.5) / a.scale
	case r.transform == "tf_crop_and_resize":
		if a.out > 1 {
			x = float32(a.start*last) + x*(a.end-a.start)*last/(length-1)
		} else {
			x = 0.5 * (a.start + a.end) * last
		}
		return float64(x), x >= 0 && x <= last
	case a.out == 1 && (r.transform == "align_corners" || r.transform == "pytorch_half_pixel"):
		x = 0
	case r.transform == "align_corners":
		x = x * last / (length - 1)
	case r.transform == "half_pixel_symmetric":
		x = float32(float32(a.in)/2*(1-length/a.length)) + (x+0.5)/a.scale - 0.5
	default:
		x = (x+0.5)/a.scale - 0.5
	}
	return float64(x), true
}

func (r *resizer) nearestMap(c *Call, a resizeAxis) []int {
	m := c.ints(a.out)
	for i := range m {
		x, inside := r.source(a, i)
		switch {
		case r.rounding == "round_prefer_floor":
			x = math.Ceil(x - 0.5)
		case r.rounding == "round_prefer_ceil":
			x = math.Floor(x + 0.5)
		case r.rounding == "ceil", r.rounding == "legacy" && a.scale < 1:
			x = math.Ceil(x)
		default:
			x = math.Floor(x)
		}
		if m[i] = outside; inside {
			m[i] = edgeRepeat(int(x), a.in)
		}
	}
	return m
}
