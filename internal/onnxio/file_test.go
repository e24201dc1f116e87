package onnxio

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/atomicfile"
	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t *testing.T, path string) *File {
	t.Helper()
	f, err := Load(path)
	check(t, err)
	t.Cleanup(func() { check(t, f.Close()) })
	return f
}

// filled returns a model whose one weight has count elements of the value count.
func filled(count int) *ir.Model {
	b := irtest.New(13)
	return b.Model(b.Op("Relu", tensor.Vector(slices.Repeat([]float32{float32(count)}, count)...)))
}

// countOf returns the argument of the filled model at path, after checking that its graph and data belong together.
func countOf(t *testing.T, path string) int {
	t.Helper()
	f, err := Load(path)
	check(t, err)
	w := f.Model.Graph.Initializers()[0].Const
	Release(w)
	if slices.ContainsFunc(w.Floats(), func(v float32) bool { return v != float32(w.Len()) }) {
		t.Errorf("%s reads another model's data", path)
	}
	check(t, f.Close())
	return w.Len()
}

func listing(dir string) (names []string) {
	for _, e := range must(os.ReadDir(dir)) {
		names = append(names, e.Name())
	}
	return names
}

var external = SaveOptions{External: true}

func TestSavingTwiceGivesTheSamePair(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "m.onnx")
	var digests []string
	for _, count := range []int{5000, 5000, 5001} {
		size := must(Save(filled(count), path, external))
		f := must(Load(path))
		if f.Size != size || !slices.Equal(f.Paths, []string{path, path + ".data"}) || len(listing(dir)) != 2 || countOf(t, path) != count {
			t.Errorf("saved %d bytes, loaded %d from %v; the folder holds %v", size, f.Size, f.Paths, listing(dir))
		}
		digests = append(digests, f.Digest())
		check(t, f.Close())
	}
	if digests[0] != digests[1] || digests[1] == digests[2] {
		t.Errorf("got digests %v", digests)
	}
}

func TestAnOutputIsWholeAtEveryStep(t *testing.T) {
	interrupted := errors.New("interrupted")
	for stop := range 4 {
		path := filepath.Join(t.TempDir(), "m.onnx")
		must(Save(filled(3000), path, external))
		step := 0
		_, err := savePair(filled(2000), path, path+".data", func(temp, to string) error {
			if countOf(t, path); step == stop {
				return interrupted
			}
			step++
			return atomicfile.Commit(temp, to)
		})
		if got := countOf(t, path); (got == 3000) != (stop == 0) || errors.Is(err, interrupted) != (stop < 3) {
			t.Errorf("stopped at step %d: got the model of %d, and %v", stop, got, err)
		}
	}
}

func TestInputsAreNeverOverwritten(t *testing.T) {
	dir := t.TempDir()
	input, output := filepath.Join(dir, "in.onnx"), filepath.Join(dir, "out.onnx")
	must(Save(filled(3000), output, external))
	check(t, os.Rename(output, input)) // the input now reads out.onnx.data
	opts := SaveOptions{External: true, Protect: load(t, input).Paths}
	must(Save(filled(2000), output, opts))
	if _, err := Save(filled(2000), input, opts); err == nil || countOf(t, input) != 3000 || countOf(t, output) != 2000 {
		t.Errorf("got %v; the folder holds %v", err, listing(dir))
	}
}

// The small files of these tests must be released as large ones are.
func init() { residentBytes = 0 }

func TestReleaseLeavesTheHeapAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "m.onnx")
	m := filled(1 << 16)
	must(Save(m, path, SaveOptions{}))
	load(t, path)
	w := m.Graph.Initializers()[0].Const
	if Release(w); slices.Contains(w.Floats(), 0) {
		t.Error("the tensor was wiped")
	}
}

func pointingAt(location string, more ...any) []byte {
	fields := []any{tensorDims, 8, tensorLocation, locationExternal, tensorExternal, proto(entryKey, "location", entryValue, location)}
	return file(graphInitializer, weight(tensor.Uint8, append(fields, more...)...))
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o777))
	check(t, os.WriteFile(path, data, 0o666))
	return path
}

func TestSideFileFaults(t *testing.T) {
	root := t.TempDir()
	outside := write(t, root+"/outside", []byte("12345678"))
	write(t, root+"/model/short", []byte("1234"))
	write(t, root+"/model/pointer", []byte(lfsMagic))
	check(t, os.Symlink(outside, root+"/model/link"))
	for _, c := range []struct {
		model []byte
		want  string
	}{
		{pointingAt("gone"), `"gone" is missing`},
		{pointingAt("short"), `"short" is truncated`},
		{pointingAt("pointer"), "Git LFS pointer"},
		{pointingAt("../outside"), "outside the model's folder"},
		{pointingAt(outside), "outside the model's folder"},
		{pointingAt("link"), "outside the model's folder"},
		{pointingAt("short", tensorExternal, proto(entryKey, "offset", entryValue, "-4")), `offset "-4"`},
		{pointingAt("short", tensorExternal, proto(entryKey, "length", entryValue, "4")), "shape and data disagree"},
	} {
		path := write(t, root+"/model/m.onnx", c.model)
		if _, err := Load(path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(err.Error(), path) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestHuggingFaceCache(t *testing.T) {
	root := t.TempDir()
	write(t, root+"/blobs/a", pointingAt("model.onnx_data"))
	write(t, root+"/blobs/b", []byte("12345678"))
	snapshot := root + "/snapshots/main/onnx/"
	check(t, os.MkdirAll(snapshot, 0o777))
	check(t, os.Symlink("../../../blobs/a", snapshot+"model.onnx"))
	check(t, os.Symlink("../../../blobs/b", snapshot+"model.onnx_data"))
	if got := load(t, snapshot+"model.onnx").Model.Graph.Initializers()[0].Const.Bytes; string(got) != "12345678" {
		t.Errorf("got %q", got)
	}
}

func TestValueFiles(t *testing.T) {
	plain := tensor.Vector[int16](1, -2)
	sequence := &tensor.Tensor{Type: tensor.Sequence, Items: []*tensor.Tensor{plain, plain}}
	sequenceType, optionalType := ir.Type{Opaque: proto(typeSequence, "").data}, ir.Type{Opaque: proto(typeOptional, "").data}
	for _, c := range []struct {
		value *tensor.Tensor
		typ   ir.Type
	}{{plain, ir.Type{}}, {sequence, sequenceType}, {plain, optionalType}, {sequence, optionalType}, {&tensor.Tensor{Type: tensor.Absent}, optionalType}} {
		var buffer bytes.Buffer
		check(t, WriteValue(&buffer, "v", c.value, c.typ))
		name, got, err := ReadValue(write(t, t.TempDir()+"/v.pb", buffer.Bytes()), c.typ)
		if diff := cmp.Diff(c.value, got); err != nil || name != "v" || diff != "" {
			t.Errorf("got %q, %v: %s", name, err, diff)
		}
	}
}

// FuzzValueAndLineage covers the two parsers that FuzzDecode does not reach: the files of ONNX's test layout, and the
// lineage, which is behind a checksum.
func FuzzValueAndLineage(f *testing.F) {
	plain := tensor.Vector[int16](1, -2)
	sequence := &tensor.Tensor{Type: tensor.Sequence, Items: []*tensor.Tensor{plain, plain}}
	types := []ir.Type{{}, {Opaque: proto(typeSequence, "").data}, {Opaque: proto(typeOptional, "").data}}
	for i, value := range []*tensor.Tensor{plain, sequence, sequence} {
		var buffer bytes.Buffer
		if err := WriteValue(&buffer, "v", value, types[i]); err != nil {
			f.Fatal(err)
		}
		f.Add(buffer.Bytes())
	}
	f.Add([]byte(`{"check":1815439519,"nodes":[[{"handle":4,"op":"Mul"}]],"origins":{"y":{"name":"t","axis":-1,"scale":[2]}}}`))
	var packed bytes.Buffer
	packer := zlib.NewWriter(&packed)
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, typ := range types {
			if value, err := decodeValue(data, typ); err == nil {
				check(t, WriteValue(io.Discard, value.name, value.data, typ))
			}
		}
		packed.Reset()
		packer.Reset(&packed)
		must(packer.Write(data))
		check(t, packer.Close())
		if m, err := Decode(withLineage("1:" + base64.StdEncoding.EncodeToString(packed.Bytes()))); err == nil {
			must(Decode(must(Encode(m))))
		}
	})
}
