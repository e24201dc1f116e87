package dataset

import (
	"bytes"
	"image"
	"image/png"
	"testing"

	"gopkg.in/yaml.v3"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// twoPixels is an image 2 wide and 1 high.
func twoPixels() []byte {
	var file bytes.Buffer
	must(0, png.Encode(&file, &image.NRGBA{Pix: []byte{10, 20, 30, 255, 40, 50, 60, 0}, Stride: 8, Rect: image.Rect(0, 0, 2, 1)}))
	return file.Bytes()
}

func TestPreprocessing(t *testing.T) {
	dir := saveFolder(t, files{"deep/er/A.PNG": twoPixels(), "README.txt": nil})
	for _, c := range []struct {
		inputs         []*ir.Value
		settings, want string
	}{
		{floatInput(1, 3, -1, -1), "{scale: 1/10}", "float32[1 3 1 2] [1 4 2 5 3 6]"},
		{floatInput(-1, -1, 3), "{mean: [30, 20, 10], std: [10], channels: bgr}", "float32[1 2 3] [0 0 0 3 3 3]"},
		{floatInput(1, 1, -1, -1), "{scale: 1}", "float32[1 1 1 2] [18 48]"},
		{floatInput(1, 1, 2, -1), "{scale: 1, filter: nearest}", "float32[1 1 2 4] [18 18 48 48 18 18 48 48]"},
		{floatInput(1, 1, -1, -1), "{scale: 1, size: 3x2, resize: letterbox, pad_value: 7}", "float32[1 1 3 2] [7 7 18 48 7 7]"},
		{floatInput(1, 1, -1, -1), "{scale: 1, size: 2, resize: pad}", "float32[1 1 2 2] [18 48 0 0]"},
		{floatInput(1, 1, -1, -1), "{scale: 1, size: 1, resize: crop}", "float32[1 1 1 1] [18]"},
		{[]*ir.Value{input("x", tensor.Uint8, 1, -1, -1, 3)}, "{}", "uint8[1 1 2 3] [10 20 30 40 50 60]"},
		{[]*ir.Value{input("x", tensor.Uint8, 1, -1, -1, 3)}, "{preset: imagenet}", "error: takes uint8 pixels as they are"},
		{floatInput(1, 3, 8, 8), "{}", "error: say how the model wants pixels"},
		{floatInput(1, 3, 8, 8), "{mean: [0.5], std: [0.5]}", "error: need --pixel-scale"},
		{floatInput(1, 3, 8, 8), "{scale: 1, mean: [1, 2]}", "error: one for each of the 3 channels"},
		{floatInput(1, 3, 8, 8), "{scale: 1, std: [0]}", "error: std not 0"},
		{floatInput(1, 3, 8, 8), "{scale: 1, size: 9}", "error: makes images 9 high"},
		{floatInput(1, 3, 8, 8), "{scale: 1, resize: letterbx}", `error: did you mean "letterbox"`},
		{floatInput(1, 3, 8, 8), "{preset: imagenett}", "error: unknown preset"},
		{floatInput(1, 3, 8, 3), "{scale: 1}", "error: give --layout"},
		{floatInput(1, 3, -1, -1), "{scale: 1, resize: crop}", "error: give --image-size"},
		{floatInput(2, 3, 8, 8), "{scale: 1}", "error: holds 1 image, and the model takes batches of 2"},
		{floatInput(1, 784), "{scale: 1}", "error: 3 or 4 axes"},
	} {
		var settings Preprocess
		must(0, yaml.Unmarshal([]byte(c.settings), &settings))
		expect(t, c.settings, contents(t, dir, c.inputs, Options{Images: settings}), c.want)
		var again Preprocess
		must(0, yaml.Unmarshal(must(yaml.Marshal(settings)), &again))
		expect(t, c.settings+" saved and loaded", contents(t, dir, c.inputs, Options{Images: again}), c.want)
	}
}

func TestImagesFillAFixedBatch(t *testing.T) {
	dir := saveFolder(t, files{"1.png": twoPixels(), "2.png": twoPixels(), "3.png": twoPixels()})
	var warning string
	opts := Options{Images: Preprocess{Scale: 1}, Warn: func(message string) { warning = message }}
	expect(t, "batch", contents(t, dir, floatInput(2, 1, -1, -1), opts), "float32[2 1 1 2] [18 48 18 48]")
	expect(t, "warning", warning, dir+": the model takes batches of 2, which leaves out the last 1 row")
}

func TestPreprocessingOfArraysIsNotDroppedInSilence(t *testing.T) {
	var warning string
	opts := Options{Images: Preprocess{Scale: 0.5}, Warn: func(message string) { warning = message }}
	path := save(t, "x.npy", npy(tensor.Vector[float32](4)))
	expect(t, "values", contents(t, path, floatInput(1), opts), "float32[1] [4]")
	expect(t, "warning", warning, path+": not image files, so the preprocessing is not applied")
}

var processorConfigs = map[string]string{
	`{"size": {"height": 1, "width": 2}, "do_rescale": false, "image_mean": 10, "image_std": [10, 10, 10]}`: "float32[1 3 1 2] [0 3 1 4 2 5]",
	"\ufeff" + `{"size": 1, "crop_size": 1, "rescale_factor": 0.1, "do_flip_channel_order": true}`:          "float32[1 3 1 1] [3 2 1]",
	`{"size": {"shortest_edge": 800, "longest_edge": 1333}}`:                                                "error: longest_edge is not supported",
	`{"size": 224, "do_normalize": true}`:                                                                   "error: without stating image_mean",
	`{"size": 224, "resample": 5}`:                                                                          "error: resample 5",
	"{\n\"size\": 224,\n}":                                                                                  "error: line 3 is not valid JSON",
	`{"size": 224, "image_mean": [null, 1, 1], "image_std": 1}`:                                             "error: holds null",
	`{"size": 224, "crop_pct": "0.9"}`:                                                                      "error: crop_pct cannot be this JSON string",
	`{"size": 9999999}`:                                                                                     "error: over the limit",
	`{"sampling_rate": 16000}`:                                                                              "error: not the settings of an image processor",
}

func TestProcessorConfigs(t *testing.T) {
	path := save(t, "a.png", twoPixels())
	for config, want := range processorConfigs {
		opts := Options{Images: Preprocess{Preset: save(t, "preprocessor_config.json", []byte(config))}}
		expect(t, config, contents(t, path, floatInput(-1, -1, -1, -1), opts), want)
	}
}

func FuzzProcessorConfig(f *testing.F) {
	for config := range processorConfigs {
		f.Add([]byte(config))
	}
	f.Fuzz(func(t *testing.T, config []byte) {
		p, err := parseProcessorConfig(config)
		if err != nil {
			return
		}
		in := imageInput{preset: p}
		if size, scaled, at := in.geometry(30, 20); !(image.Rectangle{Max: scaled}).Add(at).Overlaps(image.Rectangle{Max: size}) {
			t.Errorf("an image of %v at %v is outside %v", scaled, at, size)
		}
	})
}
