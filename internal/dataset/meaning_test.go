package dataset

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qtool/internal/tensor"
	"qtool/internal/tokenize"
)

func TestAFolderForEachClassGivesLabels(t *testing.T) {
	for names, want := range map[string][]int64{"dog Zebra cat/young": {2, 0, 1}, "10 2 7": {10, 2, 7}} {
		dir := t.TempDir()
		var files []string
		for name := range strings.FieldsSeq(names + " .cache") {
			file := filepath.Join(dir, name, "0.png")
			if err := os.MkdirAll(filepath.Dir(file), 0o755); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(file, nil, 0o644); err != nil {
				t.Fatal(err)
			}
			files = append(files, file)
		}
		data := FromTensors(make([][]*tensor.Tensor, len(want)))
		data.source.files = files[:len(want)]
		got, err := ReadLabels(dir, data)
		if err != nil || !slices.Equal(slices.Concat(got...), want) {
			t.Errorf("%s: got %v, %v, want %v", names, got, err, want)
		}
	}
}

func TestRobertaCountsPositionsFromTwo(t *testing.T) {
	for processor, want := range map[string][]int64{
		`{"type": "RobertaProcessing", "cls": ["<s>", 0], "sep": ["</s>", 2]}`: {2, 3, 4, 1},
		`null`: {0, 1, 2, 3},
	} {
		tokenizer, err := tokenize.Parse([]byte(`{"model": {"type": "BPE", "vocab": {"a": 3}, "merges": []},
			"added_tokens": [{"id": 1, "content": "<pad>"}], "post_processor": ` + processor + `}`))
		if err != nil {
			t.Fatal(err)
		}
		for at, id := range want {
			if got := Positions.value(tokenize.Encoding{IDs: []int32{0, 3, 2}}, at, tokenizer); got != id {
				t.Errorf("%s: position %d is %d, want %d", processor, at, got, id)
			}
		}
	}
}

func TestUnknownStepsOfAProcessorAreNamed(t *testing.T) {
	for key, config := range map[string]string{
		"do_pad":       `{"image_processor_type": "Owlv2ImageProcessor", "size": 32}`,
		"do_sharpen":   `{"do_sharpen": true, "size": 32}`,
		"size_divisor": `{"size_divisor": 32, "rescale_factor": 1}`,
	} {
		if _, err := parseProcessorConfig([]byte(config)); err == nil || !strings.HasPrefix(err.Error(), key+" is not") {
			t.Errorf("%s: got %v", config, err)
		}
	}
}
