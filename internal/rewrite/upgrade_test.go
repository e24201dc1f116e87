package rewrite_test

import (
	"fmt"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

func TestUpgradeOpset(t *testing.T) {
	scales := tensor.Vector[float32]
	for _, c := range []struct {
		opset int
		op    string
		args  []any
		want  string // the operators at opset 21, if others than op
	}{
		{7, "Upsample", []any{ir.Attr{Name: "scales", Value: []float32{1, 1, 2, 1.5}}}, "Resize"},
		{9, "Upsample", []any{scales(1, 1, 2, 2), ir.String("mode", "linear")}, "Resize"},
		{9, "Slice", []any{ir.Ints("starts", 1), ir.Ints("ends", -1), ir.Ints("axes", 2)}, ""},
		{9, "Clip", []any{ir.Float("max", 0.5)}, ""},
		{9, "Pad", []any{ir.Ints("pads", 0, 0, 1, 0, 0, 0, 0, 2), ir.Float("value", 3)}, ""},
		{9, "Dropout", []any{ir.Float("ratio", 0.3)}, ""},
		{10, "Resize", []any{scales(1, 1, 0.7, 0.7)}, ""},
		{10, "Resize", []any{scales(1, 1, 0.7, 1.5)}, "Min Resize Max Resize"},
		{11, "Softmax", nil, "Shape Flatten Softmax Reshape"},
		{11, "LogSoftmax", []any{ir.Int("axis", 3)}, ""},
		{11, "Unsqueeze", []any{ir.Ints("axes", 0, -1)}, ""},
		{11, "ReduceSum", []any{ir.Ints("axes")}, ""},
		{13, "ReduceMean", []any{ir.Ints("axes", 1), ir.Int("keepdims", 0)}, ""},
		{18, "GroupNormalization", []any{scales(2, 3), scales(4, 5), ir.Int("num_groups", 2)}, "Gather Gather GroupNormalization"},
	} {
		t.Run(fmt.Sprint(c.op, c.opset), func(t *testing.T) {
			m := build(c.opset, image, func(b *builder, x *value) *value { return b.Op(c.op, append([]any{x}, c.args...)...) })
			if m = apply(t, apply(t, m, upgradeTo(13)), upgradeTo(21)); c.want == "" {
				c.want = c.op
			}
			if wantOps(t, m, c.want); m.Opsets.Version("") != 21 {
				t.Errorf("got %v", m.Opsets)
			}
		})
	}
}

func TestUpgradeReachesSubgraphsAndHalfFloats(t *testing.T) {
	m := apply(t, toHalf(build(9, tokens, func(b *builder, x *value) *value {
		clip := func(b *builder) *value { return b.Op("Clip", x, ir.Float("min", -1)) }
		return branches(b, tensor.Scalar(true), clip, clip)
	})), upgradeTo(13))
	if low := m.NodesByName()["Clip_1"].Input(1); low == nil || low.Const.Type != tensor.Float16 {
		t.Errorf("got\n%s", m.Graph)
	}
}

func TestUpgradeRefusesByName(t *testing.T) {
	for _, c := range []struct {
		opset, outputs int
		op, want       string
		args           []any
	}{
		{6, 1, "Relu", "opset 6 is too old", nil},
		{9, 3, "BatchNormalization", `"BatchNormalization" from opset 9 to 21: it is in training mode`, nil},
		{11, 1, "Resize", "tf_half_pixel_for_nn", []any{ir.String("coordinate_transformation_mode", "tf_half_pixel_for_nn")}},
		{13, 1, "ReduceMax", `"axes" is set by the function's caller`, []any{ir.Attr{Name: "axes", Ref: "over"}}},
	} {
		m := build(c.opset, image, func(b *builder, x *value) *value {
			return b.Node(c.op, c.outputs, append([]any{x}, c.args...)...).Output(0)
		})
		if err := rewrite.UpgradeOpset(rewrite.NewContext(m), 21); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
