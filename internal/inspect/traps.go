package inspect

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"qtool/internal/backend"
	"qtool/internal/ir"
	"qtool/internal/opinfo"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

// Trap is a place where a valid model goes wrong on the target.
type Trap struct {
	Kind backend.Trap `json:"kind"`
	// Name is that of a node, or of a model input.
	Name   string `json:"name"`
	Effect Effect `json:"effect"`
	// Message says what is wrong here.
	Message string `json:"message"`
}

// The traps that follow from other keys of a backend than its list of traps.
const (
	saturation      backend.Trap = "saturation"
	floatWeight     backend.Trap = "float-weight"
	softmaxScale    backend.Trap = "softmax-scale"
	blockSize       backend.Trap = "block-size"
	largeMultiplier backend.Trap = "multiplier"
	failingOperator backend.Trap = "failing-operator"
)

// Effect is what a trap does to the user.
type Effect string

// The effects.
const (
	Wrong   Effect = "wrong results"
	Changed Effect = "changed results"
	Fails   Effect = "an error"
	Slower  Effect = "a slower model"
)

func (j *judge) report(kind backend.Trap, name string, effect Effect, format string, args ...any) {
	j.traps = append(j.traps, Trap{kind, name, effect, fmt.Sprintf(format, args...) + inVersions(j.Runtime.Versions[string(kind)])})
}

func inVersions(versions string) string {
	if versions == "" {
		return ""
	}
	return ", in " + versions
}

func (j *judge) checkInputs(g *ir.Graph) {
	for _, v := range g.Feeds() {
		if j.Runtime.Has(backend.DynamicShape) && !hasFixedShape(v.Type) {
			j.report(backend.DynamicShape, v.Name, Fails, "the target needs inputs of a fixed shape, which qtool quantize --shape gives")
		}
		if j.Runtime.Has(backend.WidenedHalves) && v.Type.Elem == tensor.Float16 && isWidened(v) {
			j.report(backend.WidenedHalves, v.Name, Slower, "the model widens this input to float32, and the target computes in that whatever is not quantized")
		}
	}
}

func isWidened(v *ir.Value) bool {
	cast := v.SoleReader()
	return cast.Is("Cast") && cast.Int("to", 0) == int(tensor.Float32)
}

// hasUnevenBranches reports whether n is an If whose branches give a result different ranks.
func hasUnevenBranches(n *ir.Node) bool {
	branches := n.Subgraphs()
	agree := func(a, b *ir.Value) bool {
		return min(a.Type.Rank(), b.Type.Rank()) < 0 || a.Type.Rank() == b.Type.Rank()
	}
	return n.Is("If") && len(branches) == 2 && !slices.EqualFunc(branches[0].Outputs(), branches[1].Outputs(), agree)
}

func dequantizesActivations(g *ir.Graph) bool {
	for n := range g.Nodes() {
		if q := n.Input(0).Producer(); qdq.IsDequantize(n) && qdq.IsQuantize(q) && !q.Input(0).IsConst() {
			return true
		}
	}
	return false
}

func hasSharedCodes(dq *ir.Node) bool {
	codes := dq.Input(0)
	if turn := codes.Producer(); turn.Is("Transpose") {
		return turn.Input(0).IsConst()
	}
	return codes.IsConst() && len(codes.Uses()) > 1
}

// checkNode looks for the traps that do not depend on how a node runs.
func (j *judge) checkNode(n *ir.Node) {
	if j.Runtime.Has(backend.HalfQuantizer) && qdq.IsQuantize(n) && n.Input(0) != nil && n.Input(0).Type.Elem == tensor.Float16 && n.Output(0) != nil && n.Output(0).Type.Elem.IsInteger() {
		j.report(backend.HalfQuantizer, n.Name, Wrong, "it truncates float16 values where it should round them; --remainder float32 avoids that")
	}
	if j.Runtime.Has(backend.PaddedMaxPool) && qdq.PoolsPaddedZeros(n) {
		j.report(backend.PaddedMaxPool, n.Name, Changed, "the Pad before it is merged into it, and its zeros are then ignored")
	}
	if j.Runtime.Has(backend.UnevenBranches) && hasUnevenBranches(n) {
		j.report(backend.UnevenBranches, n.Name, Fails, "its branches give different ranks; qtool quantize --shape and --freeze can settle which is taken")
	}
	if j.Runtime.Has(backend.NestedQuantizer) && slices.ContainsFunc(n.Subgraphs(), dequantizesActivations) {
		j.report(backend.NestedQuantizer, n.Name, Fails, "the target can fail to load Q/DQ inside it")
	}
	if j.Runtime.Has(backend.SharedCodes) && qdq.IsDequantize(n) && n.Int("block_size", 0) == 0 && hasSharedCodes(n) {
		j.report(backend.SharedCodes, n.Name, Fails, "its integers have another reader, or come through a Transpose")
	}
	if j.Runtime.Has(backend.FusedExtreme) && n.Is("ReduceMax", "ReduceMin", "GlobalMaxPool") && n.Output(0) != nil && qdq.SoleQuantizer(n.Output(0)) != nil && qdq.Dequantizer(n.Input(0)) == nil {
		j.report(backend.FusedExtreme, n.Name, Wrong, "the QuantizeLinear after it is fused into it")
	}
	if indices := n.Input(1); j.Runtime.Has(backend.NegativeIndex) && n.Is("Gather") && indices.IsConst() && indices.Const.Type.IsInteger() {
		if slices.ContainsFunc(indices.Const.Int64s(), func(i int64) bool { return i < 0 }) {
			j.report(backend.NegativeIndex, n.Name, Fails, "the target takes no negative index")
		}
	}
	if dq := n.Input(0).Producer(); j.Runtime.Has(backend.DoublePair) && qdq.IsQuantize(n) && qdq.IsDequantize(dq) && isLonePair(dq.Input(0).Producer()) {
		if first, second := qdq.Read(dq), qdq.Read(n); first.Format.Type == second.Format.Type && first.Fixed() && second.Fixed() && !first.SameAs(second) {
			j.report(backend.DoublePair, n.Name, Changed, "two Q/DQ pairs in a row are merged into one with other parameters")
		}
	}
}

// checkFloatProduct looks at a unit that has no integer kernel.
func (j *judge) checkFloatProduct(u *unit) {
	x, w := u.input(0), u.input(1)
	if !j.Runtime.Has(backend.NarrowedInput) || !opinfo.Is(u.root, opinfo.MatrixProduct) || u.root.Int("transB", 0) != 0 || x == nil || w == nil {
		return
	}
	if x.Format.Type.Bits() == 16 && w.Format.Type.Bits() == 8 && len(u.weightShape()) == 2 {
		j.report(backend.NarrowedInput, u.root.Name, Changed, "it becomes a MatMulNBits that cuts its 16-bit input to 8 bits")
	}
}

// checkUnit looks for the traps of a unit that runs on integers.
func (j *judge) checkUnit(u *unit, p *backend.Pattern) {
	n := u.root
	o, _ := u.bind(p)
	for _, f := range j.Runtime.Failures {
		if need := f.Needs.Unmet(n, j.opset, u.weightShape()); f.Op == n.Op && need != "" {
			effect := Fails
			if f.Wrong {
				effect = Wrong
			}
			j.report(failingOperator, n.Name, effect, "it is made an integer operator, which needs %s%s", need, inVersions(f.Versions))
		}
	}
	if slices.ContainsFunc(o.activations, func(g *encoded) bool { return !g.perTensor() }) {
		j.report(backend.AxisConstant, n.Name, Fails, "a constant operand has more than one scale")
	}
	if n.Is("Softmax") && u.exit.encoding != nil {
		j.checkSoftmax(n, u.exit.encoding, j.opset)
	}
	switch {
	case u.rounded:
		j.report(floatWeight, n.Name, Changed, "its float weight lies between a DequantizeLinear and a QuantizeLinear, so the target quantizes it per tensor")
	case o.weight != nil && o.weight.constant != nil && len(o.activations) > 0:
		if why := axisFault(n, o.weight); why != "" {
			j.report(backend.WeightAxis, n.Name, Wrong, "%s", why)
			return
		}
		j.checkWeight(n, n, o.activations[0].runs, o.weight)
		j.checkScales(u, o)
	}
}

func (j *judge) checkScales(u *unit, o operands) {
	n, x, w := u.root, o.activations[0], o.weight
	if !x.Fixed() || !w.KnownScale {
		return
	}
	if out := u.exit.encoding; j.Runtime.MaxMultiplier > 0 && out != nil && out.Fixed() {
		largest := slices.MaxFunc(w.Params, func(a, b quant.Params) int { return cmp.Compare(a.Scale, b.Scale) })
		if m := x.Params[0].Scale * largest.Scale / out.Params[0].Scale; m >= j.Runtime.MaxMultiplier {
			j.report(largeMultiplier, n.Name, Fails, "input scale x weight scale / output scale is %.4g, not below %v", m, j.Runtime.MaxMultiplier)
		}
	}
	if why := biasScaleFault(n, o); why != "" && j.Runtime.Has(backend.BiasScale) {
		j.report(backend.BiasScale, n.Name, Wrong, "%s, and is read as if it were", why)
	}
}

// biasScaleFault says how a quantized bias's scale differs from that of the sums which it is added to, or returns "".
func biasScaleFault(n *ir.Node, o operands) string {
	if o.bias == nil || o.weight == nil || len(o.activations) == 0 || !o.bias.KnownScale || !o.weight.KnownScale || !o.activations[0].Fixed() {
		return ""
	}
	for channel := range max(len(o.weight.Params), len(o.bias.Params)) {
		got, want := o.bias.Channel(channel).Scale, n.Float("alpha", 1)*o.activations[0].Params[0].Scale*o.weight.Channel(channel).Scale
		// The tolerance lets scales pass that were rounded to float16.
		if math.Abs(float64(got-want)) > 2e-3*math.Abs(float64(want)) {
			return fmt.Sprintf("its bias's scale is %.6g, not %.6g", got, want)
		}
	}
	return ""
}

// checkWeight checks the constant weight of n, which the operator of the node float reads in the same way.
func (j *judge) checkWeight(n, float *ir.Node, activation tensor.DType, w *encoded) {
	otherZero := func(p quant.Params) bool { return p.Zero != w.Params[0].Zero }
	if j.Runtime.Has(backend.ZeroPoints) && float.Is("Conv") && slices.ContainsFunc(w.Params, otherZero) {
		j.report(backend.ZeroPoints, n.Name, Fails, "the weight's zero points differ between channels")
	}
	i := slices.IndexFunc(j.Types, func(t backend.Types) bool { return t.Activation.Type == activation && t.Weight.Type == w.Format.Type })
	layout := opinfo.WeightLayout(float, w.constant.Shape)
	if i < 0 || layout.Axis < 0 || layout.Depthwise() {
		return
	}
	allowed, limit := j.Types[i].Weight, j.Types[i].Weight.PairSum
	// A range cut to half of the type or less is another way to bound the pairs.
	if whole, used := quant.NewFormat(w.Format.Type, true), allowed.Format(true); limit == 0 && used.Max <= whole.Max/2+1 {
		limit = 2 * used.Max
	}
	if limit == 0 {
		return
	}
	if sum := largestPair(w, layout); sum > limit {
		j.report(saturation, n.Name, Changed, "two neighbouring weights add up to %d; beyond %d their products can saturate, as on x86 without VNNI", sum, limit)
	}
}

// largestPair returns the largest magnitude of the sum of two weights whose products a target adds first.
func largestPair(w *encoded, layout opinfo.Layout) (largest int32) {
	stored := w.constant.Type == w.Format.Type
	if !tensor.Castable(w.constant.Type) || !stored && !w.Known() {
		return 0
	}
	layout.Matrix(w.constant.Shape).EachRow(w.constant.Floats(), func(row int, values []float32) {
		for k := 0; k+1 < len(values); k += 2 {
			sum := int32(values[k] + values[k+1])
			if !stored {
				sum = w.Format.Quantize(values[k], w.Channel(row)) + w.Format.Quantize(values[k+1], w.Channel(row))
			}
			largest = max(largest, sum, -sum)
		}
	})
	return largest
}

func (j *judge) checkSoftmax(n *ir.Node, out *encoded, opset int) {
	shape, axis := n.Input(0).Type.Shape, n.Int("axis", -1)
	if opset < 13 {
		axis = n.Int("axis", 1)
	}
	if axis < 0 {
		axis += len(shape)
	}
	if j.Runtime.SoftmaxSteps == 0 || !out.Fixed() || axis < 0 || axis >= len(shape) {
		return
	}
	if shape = shape[axis:]; opset >= 13 {
		shape = shape[:1]
	}
	length := 1
	for _, d := range shape {
		length *= d.Size
	}
	if steps := 1 / out.Params[0].Scale; hasFixedShape(ir.Type{Shape: shape}) && steps > j.Runtime.SoftmaxSteps*float32(length) {
		j.report(softmaxScale, n.Name, Wrong, "an output scale of 1/%.0f is too fine for an axis of length %d", steps, length)
	}
}

func (j *judge) checkBlockSize(n *ir.Node, size int) {
	if safe := j.Runtime.BlockedWeights.MaxSafe; safe > 0 && size > safe {
		j.report(blockSize, n.Name, Wrong, "blocks of %d are larger than %d, the most that the target computes correctly", size, safe)
	}
}
