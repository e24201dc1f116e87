package onnxio

import (
	"errors"

	"qtool/internal/ir"
)

// Decode reads a model that has no external data. Its tensors alias data.
func Decode(data []byte) (*ir.Model, error) { return decode(data, nil) }

// decoder turns messages into ir.
type decoder struct {
	reader
	// sideFile returns the content of an external data file. It is nil when there is no folder to look in.
	sideFile func(location string) ([]byte, error)
	expanded int // bytes taken by sparse tensors so far
}

func decode(data []byte, sideFile func(string) ([]byte, error)) (*ir.Model, error) {
	d := &decoder{sideFile: sideFile}
	m := d.model(data)
	if d.err != nil {
		return nil, diagnose(data, d.err)
	}
	if err := m.Check(); err != nil {
		return nil, err
	}
	if err := restoreLineage(m); err != nil {
		return nil, err
	}
	return m, nil
}

var errNoGraph = errors.New("the file is truncated or is not an ONNX model: it has no graph")

func (d *decoder) model(data []byte) *ir.Model {
	m := &ir.Model{}
	var graphs, functions [][]byte
	for f := range d.fields(data) {
		switch f.num {
		case modelIRVersion:
			m.IRVersion = f.int()
		case modelGraph:
			graphs = append(graphs, f.bytes())
		case modelOpset:
			readOpset(f, &m.Opsets)
		case modelMetadata:
			m.Metadata = append(m.Metadata, readEntry(f))
		case modelFunction:
			functions = append(functions, f.bytes())
		default:
			f.keep(&m.Extra)
		}
	}
	switch {
	case len(graphs) == 0:
		d.fail(errNoGraph)
	case len(graphs) > 1:
		d.fail(errDamaged)
	case len(m.Opsets) == 0:
		d.failf("the file is truncated or too old: it imports no operator set")
	}
	if d.err != nil {
		return nil
	}
	m.Graph = d.graph(graphs[0], nil)
	for _, f := range functions {
		m.Functions = append(m.Functions, d.function(f))
	}
	if errors.Is(d.err, errTruncated) { // the file is whole, so a length inside it is wrong
		d.err = errDamaged
	}
	return m
}

func readOpset(opset field, into *ir.Opsets) {
	var domain string
	var version int
	for f := range opset.fields() {
		switch f.num {
		case opsetDomain:
			domain = readDomain(f)
		case opsetVersion:
			version = f.int()
		}
	}
	into.Set(domain, max(version, into.Version(domain)))
}

func readDomain(f field) string {
	if domain := f.text(); domain != "ai.onnx" {
		return domain
	}
	return ""
}

func readEntry(entry field) (e ir.Entry) {
	for f := range entry.fields() {
		switch f.num {
		case entryKey:
			e.Key = f.text()
		case entryValue:
			e.Value = f.text()
		}
	}
	return e
}

func (d *decoder) function(data []byte) *ir.Function {
	fn := &ir.Function{Body: &ir.Graph{}}
	var parts graphParts
	for f := range d.fields(data) {
		switch f.num {
		case functionName:
			fn.Name = f.text()
		case functionDomain:
			fn.Domain = readDomain(f)
		case functionOverload:
			fn.Overload = f.text()
		case functionOpset:
			readOpset(f, &fn.Opsets)
		case functionAttrName:
			fn.AttrNames = append(fn.AttrNames, f.text())
		case functionDefault:
			fn.Defaults = append(fn.Defaults, d.attr(f, nil))
		case functionInput:
			parts.inputs = append(parts.inputs, &ir.Value{Name: f.text()})
		case functionOutput:
			parts.outputs = append(parts.outputs, &ir.Value{Name: f.text()})
		case functionValueInfo:
			parts.infos = append(parts.infos, readInfo(f))
		case functionNode:
			parts.nodes = append(parts.nodes, f)
		default:
			f.keep(&fn.Extra)
		}
	}
	d.assemble(fn.Body, parts, nil)
	return fn
}

// readInfo returns a value that carries a ValueInfoProto's content and belongs to no graph.
func readInfo(info field) *ir.Value {
	v := &ir.Value{}
	for f := range info.fields() {
		switch f.num {
		case infoName:
			v.Name = f.text()
		case infoType:
			v.Type = readType(f)
		default:
			f.keep(&v.Extra)
		}
	}
	return v
}

func readType(typ field) (t ir.Type) {
	for f := range typ.fields() {
		switch f.num {
		case typeTensor:
			readTensorType(f, &t)
		case typeDenotation:
			f.keep(&t.Extra)
		default:
			f.keep(&t.Opaque)
		}
	}
	return t
}

func readTensorType(typ field, t *ir.Type) {
	for f := range typ.fields() {
		switch f.num {
		case typeElem:
			t.Elem = readElem(f)
		case typeShape:
			t.Shape = []ir.Dim{}
			for dim := range f.fields() {
				if dim.num == shapeDim {
					t.Shape = append(t.Shape, readDim(dim))
				}
			}
		}
	}
}

func readDim(dim field) ir.Dim {
	d := ir.Dim{Size: -1}
	for f := range dim.fields() {
		switch {
		case f.num == dimValue && f.int() >= 0:
			d.Size = f.int()
		case f.num == dimParam:
			d.Symbol = f.text()
		default: // a denotation, or the -1 that some exporters write for an unknown size
			f.keep(&d.Extra)
		}
	}
	return d
}
