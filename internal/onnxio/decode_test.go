package onnxio

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/tensor"
)

// proto builds a message from pairs of a field number and an int, float32, string or message.
func proto(pairs ...any) (m message) {
	for i := 0; i < len(pairs); i += 2 {
		num := number(pairs[i].(int))
		switch v := pairs[i+1].(type) {
		case int:
			m.int(num, v)
		case float32:
			m.float(num, v)
		case string:
			m.text(num, v)
		default:
			m.child(num, v.(message))
		}
	}
	return m
}

// file wraps the fields of a graph in a model.
func file(graph ...any) []byte {
	return proto(modelIRVersion, 8, modelGraph, proto(graph...), modelOpset, proto(opsetDomain, "ai.onnx", opsetVersion, 13)).data
}

func relu(in, out string, more ...any) message {
	return proto(append([]any{nodeInput, in, nodeOutput, out, nodeOp, "Relu"}, more...)...)
}

func weight(elem tensor.DType, fields ...any) message {
	return proto(append([]any{tensorName, "w", tensorType, int(elem)}, fields...)...)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// sample has a subgraph, a function, lineage and every kind of attribute.
func sample() *ir.Model {
	b := irtest.New(21)
	x, w := b.Input("x", tensor.Float32, -1, 600), b.Weight(600)
	x.Type.Shape[0].Symbol = "batch"
	body := b.Subgraph("body", func(b *irtest.Builder) []*ir.Value { return []*ir.Value{b.Op("Add", x, w)} })
	nibbles := &tensor.Tensor{Type: tensor.Int4, Shape: []int{3}, Bytes: []byte{0xf8, 7, 0xff}}
	n := b.Node("Custom", 1, x, nil, nibbles, body, ir.Int("axis", 0), ir.Ints("none"), ir.Float("f", 0), ir.String("s", ""),
		ir.Attr{Name: "floats", Value: []float32{1, 2}}, ir.Attr{Name: "texts", Value: []string{"a", ""}},
		ir.Attr{Name: "tensors", Value: []*tensor.Tensor{tensor.Scalar(true), tensor.Vector[int64]()}})
	n.Domain, n.Metadata = "local", []ir.Entry{{Key: "k", Value: "v"}}
	m := b.Model(n.Output(0))
	f := irtest.New(21)
	m.Functions = []*ir.Function{{Domain: "local", Name: "Custom", Opsets: ir.Opsets{{Version: 21}}, AttrNames: []string{"f"},
		Defaults: []ir.Attr{ir.Int("axis", 1)}, Body: f.Model(f.Op("Elu", f.Input("a", 0), ir.Attr{Name: "alpha", Ref: "f"})).Graph}}
	m.SetMeta("author", "someone")
	m.Identify()
	n.Sources = append(n.Sources, ir.Source{Handle: 9, Name: "absorbed", Op: "Mul"})
	n.Output(0).Origin = &ir.Origin{Name: "y", Axis: -1, Scale: []float32{0.1}}
	return m
}

func TestRoundTrip(t *testing.T) {
	m := sample()
	data := must(Encode(m))
	got := must(Decode(data))
	if diff := cmp.Diff(m.Graph.String(), got.Graph.String()); diff != "" {
		t.Error(diff)
	}
	want, n := m.NodesByName()["Custom"], got.NodesByName()["Custom"]
	if diff := cmp.Diff(
		[]any{want.Sources, want.Output(0).Origin, want.Metadata, want.Input(2).Const, m.Metadata, m.Functions[0].Defaults},
		[]any{n.Sources, n.Output(0).Origin, n.Metadata, n.Input(2).Const, got.Metadata, got.Functions[0].Defaults}); diff != "" {
		t.Error(diff)
	}
	if _, ok := n.Attr("none").Value.([]int64); !ok || n.Int("axis", 1) != 0 || got.IRVersion != 10 {
		t.Errorf("got %v at IR version %d", n.Attrs, got.IRVersion)
	}
	if !bytes.Equal(must(Encode(got)), data) {
		t.Error("a second encoding differs")
	}
}

func TestUnknownFieldsSurvive(t *testing.T) {
	const unknown = 1000
	typ := proto(typeTensor, proto(typeElem, 1, typeShape, proto(shapeDim, proto(dimValue, -1, unknown, "in dim"))), typeDenotation, "in type")
	data := append(file(unknown, "in graph", graphInput, proto(infoName, "x", infoType, typ, unknown, "in info"),
		graphInitializer, weight(tensor.String, tensorStrings, "in strings", unknown, "in tensor"),
		graphNode, relu("x", "y", unknown, "in node", nodeAttr, proto(attrName, "a", attrKind, 13, 14, "in attribute")),
	), proto(unknown, "in model").data...)
	got := must(Encode(must(Decode(data))))
	for _, place := range strings.Fields("dim type graph info strings tensor node attribute model") {
		if !bytes.Contains(got, []byte("in "+place)) {
			t.Errorf("the field in the %s was lost", place)
		}
	}
}

func TestEveryFormOfTensorData(t *testing.T) {
	floats := string(tensor.Vector[float32](1, 2).Bytes)
	for _, c := range []struct {
		data message
		want []float32
	}{
		{weight(tensor.Float32, tensorDims, 2, tensorRaw, floats), []float32{1, 2}},
		{weight(tensor.Float32, tensorDims, "\x03", tensorFloats, floats, tensorFloats, float32(3)), []float32{1, 2, 3}},
		{weight(tensor.Float64, tensorDoubles, string(tensor.Scalar(0.5).Bytes)), []float32{0.5}},
		{weight(tensor.Int8, tensorDims, 3, tensorInt32s, -2, tensorInt32s, "\x05\x06"), []float32{-2, 5, 6}},
		{weight(tensor.Int64, tensorInt64s, -7), []float32{-7}},
		{weight(tensor.Uint32, tensorUint64s, 1<<31), []float32{1 << 31}},
		{weight(tensor.Float16, tensorInt32s, 0x3c00), []float32{1}},
		{weight(tensor.Int4, tensorDims, 3, tensorInt32s, 0x78, tensorInt32s, 0x0f), []float32{-8, 7, -1}},
		{weight(tensor.Uint2, tensorDims, 4, tensorRaw, "\xe4"), []float32{0, 1, 2, 3}},
	} {
		if got := must(Decode(file(graphInitializer, c.data))).Graph.Initializers()[0].Const; !slices.Equal(got.Floats(), c.want) {
			t.Errorf("got %s %v, want %v", got, got.Floats(), c.want)
		}
	}
}

func sparseFile(size int, indices ...any) []byte {
	return file(graphSparse, proto(sparseDims, 2, sparseDims, size, sparseValues, weight(tensor.Float32, tensorDims, 1, tensorFloats, float32(5)),
		sparseIndices, weight(tensor.Int64, indices...)))
}

func TestSparseTensorsAreExpandedAndStaySparse(t *testing.T) {
	for _, data := range [][]byte{
		sparseFile(2, tensorDims, 1, tensorInt64s, 2),
		sparseFile(2, tensorDims, "\x01\x02", tensorInt64s, "\x01\x00"),
	} {
		v := must(Decode(must(Encode(must(Decode(data)))))).Graph.Initializers()[0]
		if v.Sparse == nil || !slices.Equal(v.Const.Floats(), []float32{0, 0, 5, 0}) {
			t.Errorf("got %v, sparse: %v", v.Const.Floats(), v.Sparse != nil)
		}
	}
}

func TestNodesAreSorted(t *testing.T) {
	m := must(Decode(file(graphInput, proto(infoName, "x"), graphNode, relu("y", "z", nodeDomain, "ai.onnx"), graphNode, relu("x", "y"))))
	if got := m.Graph.String(); !strings.Contains(got, "y = Relu(x)\nz = Relu(y)") || m.Opsets.Version("") != 13 {
		t.Errorf("got %v\n%s", m.Opsets, got)
	}
}

func TestIRVersionRisesOnlyForContent(t *testing.T) {
	b := irtest.New(8)
	w := b.Weight(2)
	m := b.Model(b.Op("Relu", w))
	m.IRVersion = 3
	if got := must(Decode(must(Encode(m)))).IRVersion; got != 4 {
		t.Errorf("with a plain initializer: got %d", got)
	}
	m.Graph.SetInputs(w)
	if got := must(Decode(must(Encode(m)))).IRVersion; got != 3 {
		t.Errorf("with the initializer as an input: got %d", got)
	}
}

func TestOnlyDeclaredTypesAreSaved(t *testing.T) {
	for _, inferred := range []bool{false, true} {
		b := irtest.New(13)
		inner := b.Op("Relu", b.Input("x", tensor.Float32))
		inner.Type = ir.Type{Elem: tensor.Float32, Inferred: inferred}
		got := must(Decode(must(Encode(b.Model(b.Op("Neg", inner)))))).ValuesByName()[inner.Name].Type
		if (got.Elem == tensor.Undefined) != inferred {
			t.Errorf("inferred %v: got %v", inferred, got)
		}
	}
}

func nested(depth int) []byte {
	var graph []any
	for range depth {
		graph = []any{graphNode, proto(nodeOp, "If", nodeAttr, proto(attrName, "g", attrGraph, proto(graph...)))}
	}
	return file(graph...)
}

func withLineage(value string) []byte {
	return append(file(graphInput, proto(infoName, "x"), graphNode, relu("x", "y", nodeName, "r")),
		proto(modelMetadata, proto(entryKey, lineageKey, entryValue, value)).data...)
}

// faults maps what a message must say to a file that has that fault.
var faults = map[string][]byte{
	"the file is empty":       {},
	"Git LFS pointer":         []byte("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"),
	"zip archive such as a P": []byte("PK\x03\x04\x00\x00\x08\x08archive/data.pkl"),
	"pickle such as a PyT":    []byte("\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19."),
	"safetensors":             []byte("\x02\x00\x00\x00\x00\x00\x00\x00{}"),
	"web page":                []byte("<!DOCTYPE html>"),
	"not an ONNX model":       []byte("hello, world\n"),
	"damaged":                 file(graphNode, "\x0a\x7f"),
	"cycle":                   file(graphNode, relu("a", "b"), graphNode, relu("b", "a")),
	`dangling input`:          file(graphNode, relu("a", "b")),
	`"x" is defined twice`:    file(graphInput, proto(infoName, "x"), graphNode, relu("x", "x")),
	`computes the output "y"`: file(graphOutput, proto(infoName, "y")),
	`"w": its shape and data disagree: float32[3] needs 12 bytes but has 2`: file(graphInitializer, weight(tensor.Float32, tensorDims, 3, tensorRaw, "ab")),
	"needs 549755813888 bytes": file(graphInitializer, weight(tensor.Int4, tensorDims, maxElements)),
	"exceeds the limit":        file(graphInitializer, weight(tensor.Float32, tensorDims, 1<<32, tensorDims, 1<<32)),
	"negative size":            file(graphInitializer, weight(tensor.Float32, tensorDims, -1)),
	"65 axes":                  file(graphInitializer, weight(tensor.Float32, tensorDims, strings.Repeat("\x01", maxRank+1))),
	"type 99":                  file(graphInitializer, weight(99)),
	"only a model on disk":     file(graphInitializer, weight(tensor.Float32, tensorLocation, locationExternal)),
	"once dense":               sparseFile(1<<30, tensorDims, 1, tensorInt64s, 0),
	"lies outside its shape":   sparseFile(2, tensorDims, 1, tensorInt64s, 4),
	"nested more than 64 deep": nested(maxNesting + 1),
	`has format "2"`:           withLineage("2:"),
	"qtool.lineage is damaged": withLineage("1:AAAA"),
}

func TestFaultsAreNamed(t *testing.T) {
	for want, data := range faults {
		if _, err := Decode(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := Decode(nested(maxNesting)); err != nil {
		t.Error(err)
	}
}

func TestEveryTruncationIsNamed(t *testing.T) {
	data := file(graphInitializer, weight(tensor.Int8, tensorRaw, "a"), graphNode, relu("w", "y"))
	for size := 1; size < len(data); size++ {
		if _, err := Decode(data[:size]); err == nil || !strings.Contains(err.Error(), "truncated") {
			t.Errorf("%d bytes: got %v", size, err)
		}
	}
}

func TestLineageFormat1(t *testing.T) {
	const stored = "1:eJyrVkrOSE3OVrIytDA0NTG2NDW01FHKy09JLVayio6uVspIzEvJSVWyMgGKJuYCGUpKOkr5BSC6VgchbQqXzoXJ+5bmKNXGxgJ5RZnpmXlA86qVKkEEVGEJUGFiRSZQXNdQR6k4ORFkTrRRbG1tLQCpICwe"
	m := must(Decode(withLineage(stored)))
	n := m.NodesByName()["r"]
	want := []any{[]ir.Source{{Handle: 4, Name: "r", Op: "Relu"}, {Handle: 5, Name: "m", Op: "Mul"}}, &ir.Origin{Name: "t", Axis: -1, Scale: []float32{2}}}
	if diff := cmp.Diff(want, []any{n.Sources, n.Output(0).Origin}); diff != "" {
		t.Error(diff)
	}
	edited := bytes.Replace(withLineage(stored), []byte("Relu"), []byte("Tanh"), 1)
	if got := must(Decode(edited)).NodesByName()["r"].Sources; got != nil {
		t.Errorf("after another tool's edit: got %v", got)
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(must(Encode(sample())))
	f.Add(sparseFile(2, tensorDims, 1, tensorInt64s, 2))
	for _, data := range faults {
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := Decode(data)
		if err != nil {
			return
		}
		once := must(Encode(m))
		if twice := must(Encode(must(Decode(once)))); !bytes.Equal(once, twice) {
			t.Errorf("the encoding is not stable:\n%q\n%q", once, twice)
		}
	})
}
