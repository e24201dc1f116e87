package rewrite

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// The opsets of the default domain that UpgradeOpset converts between.
const (
	oldestOpset = 7
	newestOpset = 25
)

// change is how some operators' form or meaning changed at one opset.
type change struct {
	since   int
	ops     string
	convert func(u *upgrader, n *ir.Node) error
}

// changes lists, in order, every change that an older node needs converting for. The others only added types,
// or attributes whose defaults keep the old meaning.
var changes = []change{
	{9, "BatchNormalization", dropSpatial},
	{9, "Scan", refuse("its batch axis and sequence lengths have no later form")},
	{9, "Upsample", toInputs("scales")},
	{10, "Dropout", dropFloatMask},
	{10, "Slice", toInputs("starts", "ends", "axes")},
	{10, "TopK", toInputs("k")},
	{10, "Upsample", upsampleToResize},
	{11, "Clip", toInputs("min", "max")},
	{11, "Pad", toInputs("pads", "value")},
	{11, "Resize", explicitResize},
	{11, "Scatter", func(_ *upgrader, n *ir.Node) error { n.Op = "ScatterElements"; return nil }},
	{12, "Dropout", func(_ *upgrader, n *ir.Node) error { n.DeleteAttrs("ratio"); return nil }},
	{13, "Softmax LogSoftmax Hardmax", singleAxis},
	{13, "ReduceSum Squeeze Unsqueeze", toInputs("axes")},
	{13, "Split", toInputs("split")},
	{13, "Resize", optionalResizeInputs},
	{14, "BatchNormalization", inferenceOnly},
	{16, "RoiAlign", setText("coordinate_transformation_mode", "output_half_pixel")},
	{18, "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare", toInputs("axes")},
	{18, "Split", countOutputs},
	{19, "AveragePool", padApart},
	{20, "DFT", axisInput},
	{20, "GridSample", renameModes},
	{21, "GroupNormalization", perChannelGroupNorm},
}

// UpgradeOpset converts every node to the given opset of the default domain, in functions too.
// A model that is newer already is left alone.
func UpgradeOpset(c *Context, target int) error {
	if target > max(newestOpset, c.opset()) {
		return fmt.Errorf("cannot convert to opset %d: the newest that qtool knows is %d", target, newestOpset)
	}
	if from := c.opset(); from != 0 && from < target {
		infer.Types(c.Model)
	}
	if err := upgrade(c, target); err != nil {
		return err
	}
	c.Model.Opsets.Set("", max(target, c.opset()))
	for _, f := range c.Model.Functions {
		body := &ir.Model{Graph: f.Body, Opsets: f.Opsets}
		if err := upgrade(&Context{Model: body, Names: ir.NewNames(body)}, c.opset()); err != nil {
			return fmt.Errorf("function %s: %w", f.Name, err)
		}
		if from := f.Opsets.Version(""); from != 0 {
			f.Opsets.Set("", max(from, c.opset()))
		}
	}
	return nil
}

type upgrader struct {
	*Context
	target      int
	mixedFloats bool // whether any value is a float of another type than float32
}

func upgrade(c *Context, target int) error {
	from := c.opset()
	if from == 0 || from >= target {
		return nil
	}
	if from < oldestOpset {
		return fmt.Errorf("opset %d is too old: qtool converts from opset %d on", from, oldestOpset)
	}
	u := &upgrader{Context: c, target: target}
	for v := range c.Model.Values() {
		u.mixedFloats = u.mixedFloats || v.Type.Elem.IsFloat() && v.Type.Elem != tensor.Float32
	}
	for _, ch := range changes {
		if ch.since <= from || ch.since > target {
			continue
		}
		ops := strings.Fields(ch.ops)
		for n := range c.Model.Nodes() {
			if !n.Is(ops...) {
				continue
			}
			if err := u.apply(ch, n); err != nil {
				return fmt.Errorf("cannot convert %s from opset %d to %d: %w", n, from, target, err)
			}
		}
	}
	return nil
}

func (u *upgrader) apply(ch change, n *ir.Node) error {
	if !wellFormed(n, 1) && !n.Is("Scan") {
		return errors.New("it lacks an input or an output")
	}
	return ch.convert(u, n)
}

// literal refuses attributes that stand for those of a function's caller, whose values are not known here.
func literal(n *ir.Node, names ...string) error {
	for _, name := range names {
		if a := n.Attr(name); a != nil && a.Ref != "" {
			return fmt.Errorf("its attribute %q is set by the function's caller", name)
		}
	}
	return nil
}

func refuse(reason string) func(*upgrader, *ir.Node) error {
	return func(*upgrader, *ir.Node) error { return errors.New(reason) }
}

func setText(name, value string) func(*upgrader, *ir.Node) error {
	return func(_ *upgrader, n *ir.Node) error {
		n.SetAttr(ir.String(name, value))
		return nil
	}
}

// toInputs moves attributes to the inputs after the first, in order.
func toInputs(names ...string) func(*upgrader, *ir.Node) error {
	return func(u *upgrader, n *ir.Node) error {
		for i, name := range names {
			a := n.Attr(name)
			if a == nil {
				continue
			}
			if list, ok := a.Value.([]int64); ok && len(list) == 0 {
				continue // an empty list meant the same as none, which an empty input does not
			}
			v, err := u.attrAsValue(n, *a)
			if err != nil {
				return err
			}
			n.SetInput(i+1, v)
		}
		n.DeleteAttrs(names...)
		return nil
	}
}

func (u *upgrader) attrAsValue(n *ir.Node, a ir.Attr) (*ir.Value, error) {
	switch v := a.Value.(type) {
	case []int64:
		return u.constant(n, a.Name, tensor.Vector(v...)), nil
	case int64:
		return u.constant(n, a.Name, tensor.Vector(v)), nil
	case []float32:
		return u.constant(n, a.Name, tensor.Vector(v...)), nil
	case float32:
		elem, err := u.floatType(n)
		if err != nil {
			return nil, err
		}
		return u.scalar(n, a.Name, v, elem), nil
	}
	return nil, cmp.Or(literal(n, a.Name), fmt.Errorf("its attribute %q has the wrong type", a.Name))
}

// floatType returns the type of n's data. After an unknown operator it is float32 if the model uses no other.
func (u *upgrader) floatType(n *ir.Node) (tensor.DType, error) {
	if elem := max(n.Input(0).Type.Elem, n.Output(0).Type.Elem); tensor.Castable(elem) {
		return elem, nil
	}
	if u.mixedFloats {
		return 0, errors.New("the type of its input is unknown")
	}
	return tensor.Float32, nil
}

func dropSpatial(_ *upgrader, n *ir.Node) error {
	if n.Int("spatial", 1) == 0 && n.Input(1) != nil && n.Input(1).Type.Rank() != 1 {
		return errors.New("it has statistics for each position (spatial=0)")
	}
	n.DeleteAttrs("spatial")
	return nil
}

func dropFloatMask(_ *upgrader, n *ir.Node) error {
	if mask := n.Output(1); mask != nil && !mask.Unused() {
		return errors.New("its mask is used, and would change type")
	}
	n.TrimOutputs(1)
	return nil
}

func inferenceOnly(_ *upgrader, n *ir.Node) error {
	if !allEqual(n.Outputs()[1:], nil) {
		return errors.New("it is in training mode; export the model for inference")
	}
	n.TrimOutputs(1)
	return nil
}

// singleAxis keeps the old meaning of axis: all axes from that one on, taken together.
func singleAxis(u *upgrader, n *ir.Node) error {
	if err := literal(n, "axis"); err != nil {
		return err
	}
	x, axis := n.Input(0), n.Int("axis", 1)
	if axis < 0 && x.Type.Shape != nil {
		axis += x.Type.Rank()
	}
	isWide := func(d ir.Dim) bool { return d.Size != 1 }
	if axis == -1 || axis >= 0 && axis < x.Type.Rank() && !slices.ContainsFunc(x.Type.Shape[axis+1:], isWide) {
		n.SetAttr(ir.Int("axis", axis))
		return nil
	}
	shape := u.before(n, "Shape", values(x))
	n.SetInput(0, u.before(n, "Flatten", values(x), ir.Int("axis", axis)))
	n.SetAttr(ir.Int("axis", 1))
	u.after(n, "Reshape", shape)
	return nil
}

// padApart keeps the divisor of a pool that counts its padding. Before opset 19, ONNX Runtime always divides by the
// whole kernel. From then on it leaves out what ceil_mode adds, and miscounts uneven pads. So a Pad adds both.
func padApart(u *upgrader, n *ir.Node) error {
	if err := literal(n, "count_include_pad"); err != nil || n.Int("count_include_pad", 0) == 0 {
		return err
	}
	if err := literal(n, "ceil_mode", "kernel_shape", "strides", "pads"); err != nil {
		return err
	}
	kernel, strides := n.Ints("kernel_shape"), n.Ints("strides")
	if len(kernel) == 0 || strings.HasPrefix(n.Text("auto_pad", ""), "SAME") {
		return nil
	}
	pads := make([]int, 2*len(kernel))
	copy(pads, n.Ints("pads"))
	for axis := 0; n.Int("ceil_mode", 0) != 0 && axis < min(len(kernel), len(strides)); axis++ {
		// No window starts in the padding.
		end := &pads[len(kernel)+axis]
		*end = max(*end, min(*end+strides[axis], kernel[axis])-1)
	}
	n.DeleteAttrs("ceil_mode", "auto_pad", "pads")
	if allEqual(pads, pads[0]) {
		n.SetAttr(ir.Ints("pads", pads...))
		return nil
	}
	var all []int64
	for _, size := range slices.Concat([]int{0, 0}, pads[:len(kernel)], []int{0, 0}, pads[len(kernel):]) {
		all = append(all, int64(size))
	}
	padded := u.before(n, "Pad", values(n.Input(0), u.constant(n, "pads", tensor.Vector(all...))))
	// The Sum keeps ONNX Runtime from folding the Pad back in.
	n.SetInput(0, u.before(n, "Sum", values(padded)))
	return nil
}

func countOutputs(_ *upgrader, n *ir.Node) error {
	if n.Input(1) == nil {
		n.SetAttr(ir.Int("num_outputs", len(n.Outputs())))
	}
	return nil
}

func axisInput(u *upgrader, n *ir.Node) error {
	if err := literal(n, "axis"); err != nil {
		return err
	}
	n.SetInput(2, u.constant(n, "axis", tensor.Scalar(int64(n.Int("axis", 1)))))
	n.DeleteAttrs("axis")
	return nil
}

// perChannelGroupNorm repeats the scale and bias of each group for its channels.
func perChannelGroupNorm(u *upgrader, n *ir.Node) error {
	shape, groups := n.Input(0).Type.Shape, n.Int("num_groups", 0)
	if !wellFormed(n, 3) || len(shape) < 2 || shape[1].Size < 0 || groups < 1 || shape[1].Size > freeElements {
		return errors.New("the number of its channels or groups is unknown")
	}
	group := make([]int64, shape[1].Size)
	for i := range group {
		group[i] = int64(i * groups / len(group))
	}
	indices := u.constant(n, "groups", tensor.Vector(group...))
	for i := 1; i <= 2; i++ {
		n.SetInput(i, u.before(n, "Gather", values(n.Input(i), indices)))
	}
	return nil
}
