package onnxio

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"qtool/internal/tensor"
)

type number = protowire.Number

var (
	errTruncated = errors.New("the file is truncated: it ends in the middle of a field")
	errDamaged   = errors.New("the file is damaged: it is not a valid ONNX message")
)

// reader takes protobuf messages apart. It keeps the first error, and yields no more fields after it.
type reader struct{ err error }

func (r *reader) fail(err error) {
	if r.err == nil {
		r.err = err
	}
}

func (r *reader) failf(format string, args ...any) { r.fail(fmt.Errorf(format, args...)) }

// field is one field of a message. Its slices alias the message.
type field struct {
	reader *reader
	num    number
	typ    protowire.Type
	whole  []byte // with the tag
	value  []byte // without the tag and the length
}

func (r *reader) fields(data []byte) iter.Seq[field] {
	return func(yield func(field) bool) {
		for rest := data; len(rest) > 0 && r.err == nil; {
			num, typ, n := protowire.ConsumeField(rest)
			if n < 0 {
				if errors.Is(protowire.ParseError(n), io.ErrUnexpectedEOF) {
					r.fail(errTruncated)
				}
				r.fail(errDamaged)
				return
			}
			_, _, tag := protowire.ConsumeTag(rest)
			f := field{r, num, typ, rest[:n], rest[tag:n:n]}
			if typ == protowire.BytesType {
				f.value, _ = protowire.ConsumeBytes(f.value)
			}
			if rest = rest[n:]; !yield(f) {
				return
			}
		}
	}
}

func (f field) expect(typ protowire.Type) bool {
	if f.typ != typ {
		f.reader.fail(errDamaged)
	}
	return f.typ == typ
}

func (f field) bytes() []byte {
	if !f.expect(protowire.BytesType) {
		return nil
	}
	return f.value
}

func (f field) text() string { return string(f.bytes()) }

func (f field) fields() iter.Seq[field] { return f.reader.fields(f.bytes()) }

func (f field) int() int {
	f.expect(protowire.VarintType)
	v, _ := protowire.ConsumeVarint(f.value)
	return int(v)
}

// appendInts adds the elements of a repeated integer field, packed or not.
func (f field) appendInts(list []int64) []int64 {
	if f.typ != protowire.BytesType {
		return append(list, int64(f.int()))
	}
	for rest := f.value; len(rest) > 0; {
		v, n := protowire.ConsumeVarint(rest)
		if n < 0 {
			f.reader.fail(errDamaged)
			break
		}
		list, rest = append(list, int64(v)), rest[n:]
	}
	return list
}

// fixed returns the bytes of a repeated float or double field, packed or not.
func (f field) fixed(width int) []byte {
	if f.typ == protowire.VarintType || len(f.value)%width != 0 {
		f.reader.fail(errDamaged)
		return nil
	}
	return f.value
}

// keep copies the field, as it was encoded, to the end of extra.
func (f field) keep(extra *[]byte) { *extra = append(*extra, f.whole...) }

// message is an encoded message with holes where tensor data goes, so that its size is known
// without holding that data.
type message struct {
	data     []byte
	holes    []hole
	holeSize int
}

type hole struct {
	at     int
	tensor *tensor.Tensor
}

func (m *message) size() int { return len(m.data) + m.holeSize }

func (m *message) int(num number, v int) {
	m.data = protowire.AppendVarint(protowire.AppendTag(m.data, num, protowire.VarintType), uint64(v))
}

func (m *message) float(num number, v float32) {
	m.data = protowire.AppendFixed32(protowire.AppendTag(m.data, num, protowire.Fixed32Type), math.Float32bits(v))
}

func (m *message) header(num number, size int) {
	m.data = protowire.AppendVarint(protowire.AppendTag(m.data, num, protowire.BytesType), uint64(size))
}

func (m *message) text(num number, s string) {
	m.header(num, len(s))
	m.data = append(m.data, s...)
}

func (m *message) optionalText(num number, s string) {
	if s != "" {
		m.text(num, s)
	}
}

// raw adds fields that are encoded already.
func (m *message) raw(fields []byte) { m.data = append(m.data, fields...) }

func (m *message) child(num number, c message) {
	m.header(num, c.size())
	m.join(c)
}

// join adds the fields of c.
func (m *message) join(c message) {
	for _, h := range c.holes {
		m.holes = append(m.holes, hole{len(m.data) + h.at, h.tensor})
	}
	m.raw(c.data)
	m.holeSize += c.holeSize
}

// elements leaves a hole for t's data.
func (m *message) elements(t *tensor.Tensor) {
	m.holes = append(m.holes, hole{len(m.data), t})
	m.holeSize += t.StoredSize()
}

func (m *message) write(w io.Writer) error {
	done := 0
	for _, h := range m.holes {
		if _, err := w.Write(m.data[done:h.at]); err != nil {
			return err
		}
		if err := writeElements(w, h.tensor); err != nil {
			return err
		}
		done = h.at
	}
	_, err := w.Write(m.data[done:])
	return err
}
