package ops

import (
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestPadModes(t *testing.T) {
	x, mode := reals(1, 2, 3), func(m string) ir.Attr { return ir.String("mode", m) }
	checkWorked(t,
		worked("Pad", x, wholes(1, 2), tensor.Scalar[float32](9)).gives(reals(9, 1, 2, 3, 9, 9)),
		worked("Pad", x, wholes(4, 1), mode("reflect")).gives(reals(1, 2, 3, 2, 1, 2, 3, 2)),
		worked("Pad", x, wholes(-1, 2), mode("edge")).gives(reals(2, 3, 3, 3)),
		worked("Pad", x, wholes(2, 1), mode("wrap")).gives(reals(2, 3, 1, 2, 3, 1)),
		worked("Pad", wholes(1, 2).Reshaped(2, 1), wholes(0, 1), nil, wholes(-2)).gives(wholes(1, 2, 0).Reshaped(3, 1)),
		worked("Pad", x, ir.Ints("pads", 1, 0), ir.Float("value", 7)).at(9).gives(reals(7, 1, 2, 3)),
		worked("Pad", reals(), wholes(1, 0)).gives(reals(0)),
		worked("Pad", reals(), wholes(1, 0), mode("edge")).refused("empty axis"),
		worked("Pad", x, wholes(-2, -2)).refused("remove more"),
		worked("Pad", x, wholes(1)).refused("1 pads"),
		worked("CenterCropPad", counting(5), wholes(2)).gives(reals(1, 2)),
		worked("CenterCropPad", x, wholes(6)).gives(reals(0, 1, 2, 3, 0, 0)),
	)
}

func TestResizeModes(t *testing.T) {
	linear := ir.String("mode", "linear")
	transform := func(name string) ir.Attr { return ir.String("coordinate_transformation_mode", name) }
	checkWorked(t,
		worked("Resize", counting(2, 2), nil, reals(2, 1.5)).gives(reals(0, 0, 1, 0, 0, 1, 2, 2, 3, 2, 2, 3).Reshaped(4, 3)),
		worked("Resize", reals(0, 4), nil, reals(2), linear).gives(reals(0, 1, 3, 4)),
		worked("Resize", counting(2, 2), nil, nil, wholes(3, 3), linear, transform("align_corners")).
			gives(reals(0, 0.5, 1, 1, 1.5, 2, 2, 2.5, 3).Reshaped(3, 3)),
		worked("Resize", tensor.Vector[uint8](0, 255), nil, reals(2), linear).gives(tensor.Vector[uint8](0, 64, 191, 255)),
		worked("Resize", reals(0, 0, 8, 0), nil, reals(0.5), linear, ir.Int("antialias", 1)).gives(reals(1, 3)),
		worked("Resize", reals(0, 0, 32, 0), nil, reals(0.25), ir.String("mode", "cubic")).gives(reals(19)),
		worked("Resize", reals(0, 4), reals(0.5, 1.5), nil, wholes(3), linear, transform("tf_crop_and_resize"), ir.Float("extrapolation_value", 9)).
			gives(reals(2, 4, 9)),
		worked("Resize", counting(2, 4), nil, nil, wholes(1, 4), ir.String("keep_aspect_ratio_policy", "not_larger")).
			gives(reals(0, 2).Reshaped(1, 2)),
		// The length is 2.4, which is rounded before corners are aligned only up to opset 18.
		worked("Resize", counting(4), nil, reals(0.6), linear, transform("align_corners")).gives(reals(0, 3)),
		worked("Resize", counting(5), reals(0.6)).at(10).gives(reals(0, 2, 4)),
		worked("Upsample", reals(0, 4), linear, ir.Attr{Name: "scales", Value: []float32{2}}).at(7).gives(reals(0, 2, 4, 4)),
		worked("Resize", counting(2), nil, reals(2), wholes(4)).refused("either scales or sizes"),
		worked("Resize", counting(2), nil, reals(-1)).refused("out of range"),
		worked("Resize", counting(2), nil, reals(2), ir.String("mode", "area")).refused(`unsupported mode "area"`),
	)
}

func TestSamplingAtPoints(t *testing.T) {
	image, corners := counting(1, 1, 2, 2), ir.Int("align_corners", 1)
	grid := reals(0, 0, 1, -1, 2, 1).Reshaped(1, 1, 3, 2)
	checkWorked(t,
		worked("GridSample", image, grid, corners).gives(reals(1.5, 1, 1.5).Reshaped(1, 1, 1, 3)),
		worked("GridSample", image, grid, corners, ir.String("padding_mode", "border")).gives(reals(1.5, 1, 3).Reshaped(1, 1, 1, 3)),
		worked("GridSample", image, grid, corners, ir.String("padding_mode", "reflection")).gives(reals(1.5, 1, 2.5).Reshaped(1, 1, 1, 3)),
		worked("GridSample", image, counting(1, 1, 3, 3)).refused("does not suit"),
		worked("AffineGrid", reals(2, 0, 1, 0, 1, 0).Reshaped(1, 2, 3), wholes(1, 1, 1, 2)).gives(reals(0, 0, 2, 0).Reshaped(1, 1, 2, 2)),
		worked("RoiAlign", image, reals(0, 0, 2, 2).Reshaped(1, 4), wholes(0)).gives(reals(1.5).Reshaped(1, 1, 1, 1)),
		worked("RoiAlign", image, reals(0, 0, 2, 2).Reshaped(1, 4), wholes(0)).at(10).gives(reals(2.25).Reshaped(1, 1, 1, 1)),
		worked("RoiAlign", image, reals(0, 0, 2, 2).Reshaped(1, 4), wholes(1)).refused("batch index 1"),
		worked("MaxRoiPool", image, reals(0, 0, 0, 1, 1).Reshaped(1, 5), ir.Ints("pooled_shape", 1, 2)).gives(reals(2, 3).Reshaped(1, 1, 1, 2)),
	)
}

func TestSignals(t *testing.T) {
	signal, spectrum := reals(1, 2, 3, 4).Reshaped(1, 4, 1), reals(10, 0, -2, 2, -2, 0, -2, -2).Reshaped(1, 4, 2)
	n := tensor.Scalar[int64]
	checkWorked(t,
		worked("DFT", signal).gives(spectrum),
		worked("DFT", signal, n(2), ir.Int("onesided", 1)).at(17).gives(reals(3, 0, -1, 0).Reshaped(1, 2, 2)),
		worked("DFT", spectrum, ir.Int("inverse", 1)).gives(reals(1, 0, 2, 0, 3, 0, 4, 0).Reshaped(1, 4, 2)),
		worked("DFT", spectrum, ir.Int("inverse", 1), ir.Int("onesided", 1)).refused("unsupported"),
		worked("STFT", signal, n(2), reals(1, 0.5)).gives(reals(2, 0, 0, 0, 5, 0, 1, 0).Reshaped(1, 2, 2, 2)),
		worked("STFT", signal, n(0), nil, n(2)).refused("step 0"),
		worked("HannWindow", n(4)).gives(reals(0, 0.5, 1, 0.5)),
		worked("BlackmanWindow", n(3), ir.Int("periodic", 0)).gives(reals(0, 1, 0)),
		worked("MelWeightMatrix", n(1), n(8), n(800), reals(0), reals(400)).gives(reals(0, 1, 0, 0, 0).Reshaped(5, 1)),
	)
}
