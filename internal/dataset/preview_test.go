package dataset

import (
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestPreviewOfText(t *testing.T) {
	opts := Options{Text: Text{Tokenizer: save(t, "tokenizer.json", []byte(tinyTokenizer))}}
	path := save(t, "lines.txt", []byte("a\r\n\r\nb a\r\n"+strings.Repeat("é", 999)))
	s := open(t, path, []*ir.Value{input("input_ids", tensor.Int64, 1, 4)}, opts).Select([]int{2, 1})
	for i, want := range []string{strings.Repeat("é", previewRunes) + "…", "b a"} {
		if got := must(s.Preview(i)); got.Text != want {
			t.Errorf("got %q, want %q", got.Text, want)
		}
	}
}

func TestPreviewOfArrays(t *testing.T) {
	preview := func(shape ...int) Preview {
		return must(FromTensors([][]*tensor.Tensor{{counting(tensor.Float32, shape...)}}).Preview(0))
	}
	if p := preview(2, 3, 16, 20).Picture; p.Width != 20 || p.Pix[0] != 0 || p.Pix[1] != 85 || p.Pix[len(p.Pix)-1] != 255 {
		t.Errorf("planes give %+v", p)
	}
	if p := preview(1, 16, 20, 3).Picture; p.Width != 20 || p.Channels != 3 || p.Pix[1] != 0 {
		t.Errorf("interleaved channels give %+v", p)
	}
	for _, shape := range [][]int{{1, 64}, {1, 8, 16, 16}, {1, 3, 4, 4}} {
		if p := preview(shape...); p != (Preview{}) {
			t.Errorf("%v is taken for a picture", shape)
		}
	}
}
