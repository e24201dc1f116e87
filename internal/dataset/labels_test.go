package dataset

import (
	"fmt"
	"path/filepath"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"qtool/internal/tensor"
)

func labelsText(t *testing.T, name string, content []byte, data *Set) string {
	labels, err := ReadLabels(save(t, name, content), data)
	if err != nil {
		return "error: " + err.Error()
	}
	return fmt.Sprint(labels)
}

func utf16(s string) string {
	return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s))
}

var labelTables = map[string]string{
	"file,label\neval/b.npy,7\neval/a.npy,5\ncalib/a.npy,1\n":           "[[5] [7]]",
	"\ufeffa.npy;5\r\n\r\n;\r\n b.npy ; 7.0 \r\n;\r\n":                  "[[5] [7]]",
	"My labels\n\nClass\tNote\tPath\n5\tx\teval\\a.npy\n7\t\t./b.npy\n": "[[5] [7]]",
	"\"id\",\"y\"\n\"a\",5\n\"b\",7\n\"c; d\",8":                        "[[5] [7]]",
	"a.npy 5\nb.npy 7\n":               "[[5] [7]]",
	"label\n5\n7\n":                    "[[5] [7]]",
	"a.npy,5\rb.npy,7\r":               "[[5] [7]]",
	utf16("a.npy\t5\r\nb.npy\t7\r\n"):  "[[5] [7]]",
	"5\n7\n9\n":                        "error: holds 3 labels",
	"calib/a.npy,5\nb.npy,7\n":         "error: no label for",
	"a.npy,5\nb.npy,7\na.npy,6\n":      "error: both 5 and 6 are given for",
	"a.npy,5\nb.npy,cat\n":             `error: line 2: "b.npy,cat" has no class number`,
	"file,label\na.npy,N/A\nb.npy,7\n": `error: line 2: "a.npy,N/A" has no class number`,
	"a.npy,dog\nb.npy,cat\n":           "error: holds no labels",
	"a.npy,5,1\nb.npy,7,1\n":           "error: line 1 has 3 columns",
}

func TestLabelTables(t *testing.T) {
	sample := npy(tensor.Vector[float32](1))
	data := open(t, filepath.Join(saveFolder(t, files{"eval/a.npy": sample, "eval/b.npy": sample}), "eval"), floatInput(1), Options{})
	for content, want := range labelTables {
		expect(t, content, labelsText(t, "labels.csv", []byte(content), data), want)
	}
}

func TestAccentsInNamesMayBeComposedOrNot(t *testing.T) {
	sample := npy(tensor.Vector[float32](1))
	data := open(t, saveFolder(t, files{"a\u00e9.npy": sample, "be\u0301.npy": sample}), floatInput(1), Options{})
	expect(t, "labels", labelsText(t, "labels.csv", []byte("ae\u0301.npy,5\nb\u00e9.npy,7\n"), data), "[[5] [7]]")
}

func TestLabelsFollowBatchesAndSubsets(t *testing.T) {
	labels := npy(counting(tensor.Uint8, 8))
	for _, shape := range [][]int{{8, 1}, {4, 2, 1}} {
		data := open(t, save(t, "x.npy", npy(counting(tensor.Float32, shape...))), floatInput(2, 1), Options{Samples: 2})
		expect(t, fmt.Sprint(shape), labelsText(t, "y.npy", labels, data), "[[0 1] [4 5]]")
		expect(t, "one-hot", labelsText(t, "y.npy", npy(counting(tensor.Uint8, 8, 3)), data), "error: holds 24 labels")
		expect(t, "scores", labelsText(t, "y.npy", npy(tensor.Vector(0.5)), data), "error: labels are class numbers")
	}
}

func FuzzLabelTable(f *testing.F) {
	for content := range labelTables {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		if rows, _, err := parseLabelTable(content); err == nil && len(rows) == 0 {
			t.Error("neither labels nor an error")
		}
	})
}
