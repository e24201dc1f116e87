package onnxio

import (
	"fmt"
	"io"
	"os"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// ReadTensor reads a TensorProto file, as in ONNX's test layout.
func ReadTensor(path string) (name string, t *tensor.Tensor, err error) {
	return ReadValue(path, ir.Type{})
}

// ReadValue reads a file that holds a value of the given type: a tensor, a sequence of tensors, or an
// optional one of those. An optional is returned as its content, or as a tensor of type Absent.
func ReadValue(path string, typ ir.Type) (name string, t *tensor.Tensor, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", nil, err
	}
	s, err := decodeValue(data, typ)
	if err != nil {
		return "", nil, fmt.Errorf("%s: %w", path, err)
	}
	return s.name, s.data, nil
}

func decodeValue(data []byte, typ ir.Type) (s stored, err error) {
	var d decoder
	switch container(typ) {
	case typeSequence:
		s = d.sequence(data)
	case typeOptional:
		s = d.optional(data)
	default:
		s = d.tensor(data)
	}
	return s, d.err
}

// container returns the field of TypeProto that describes typ.
func container(typ ir.Type) number {
	for f := range new(reader).fields(typ.Opaque) {
		return f.num
	}
	return typeTensor
}

func (d *decoder) sequence(data []byte) stored {
	s := stored{data: &tensor.Tensor{Type: tensor.Sequence}}
	for f := range d.fields(data) {
		switch f.num {
		case holderName:
			s.name = f.text()
		case holderKind:
		case holderTensor:
			s.data.Items = append(s.data.Items, d.tensor(f.bytes()).data)
		default:
			d.failf("only sequences of tensors are supported")
		}
	}
	return s
}

func (d *decoder) optional(data []byte) stored {
	s := stored{data: &tensor.Tensor{Type: tensor.Absent}}
	for f := range d.fields(data) {
		switch f.num {
		case holderName:
			s.name = f.text()
		case holderKind:
		case holderTensor:
			s.data = d.tensor(f.bytes()).data
		case holderSequence:
			s.data = d.sequence(f.bytes()).data
		default:
			d.failf("only optional tensors and sequences are supported")
		}
	}
	return s
}

// WriteTensor writes t as a TensorProto, or as a SequenceProto if it is a sequence.
func WriteTensor(w io.Writer, name string, t *tensor.Tensor) error {
	return WriteValue(w, name, t, ir.Type{})
}

// WriteValue is the inverse of ReadValue.
func WriteValue(w io.Writer, name string, t *tensor.Tensor, typ ir.Type) error {
	var e encoder
	var m message
	switch {
	case t.Type == tensor.Absent:
		m.text(holderName, name)
	case container(typ) != typeOptional:
		m = e.value(name, t)
	case t.Type == tensor.Sequence:
		m.text(holderName, name)
		m.int(holderKind, holdsSequence)
		m.child(holderSequence, e.value("", t))
	default:
		m.text(holderName, name)
		m.int(holderKind, holdsTensor)
		m.child(holderTensor, e.value("", t))
	}
	if e.err != nil {
		return e.err
	}
	return m.write(w)
}

func (e *encoder) value(name string, t *tensor.Tensor) (m message) {
	if t.Type != tensor.Sequence {
		return e.tensor(stored{name: name, data: t}, nil)
	}
	m.optionalText(holderName, name)
	m.int(holderKind, holdsTensor)
	for _, item := range t.Items {
		m.child(holderTensor, e.tensor(stored{data: item}, nil))
	}
	return m
}
