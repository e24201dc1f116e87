package onnxio

import (
	"io"
	"slices"

	"qtool/internal/tensor"
)

// chunkSize is how much of a mapped file is touched between releases.
const chunkSize = 4 << 20

// unpack gives each element narrower than a byte its own byte. Files put the first in the lowest bits.
func unpack(data []byte, elem tensor.DType, count int) []byte {
	bits := elem.Bits()
	if bits >= 8 {
		return data
	}
	out, signed := make([]byte, count), elem.IsSigned()
	for i := range out {
		top := data[i*bits/8] << (8 - bits - i*bits%8)
		if signed {
			out[i] = byte(int8(top) >> (8 - bits))
		} else {
			out[i] = top >> (8 - bits)
		}
	}
	return out
}

// pack is the inverse of unpack.
func pack(data []byte, bits int) []byte {
	if bits >= 8 {
		return data
	}
	out := make([]byte, (len(data)*bits+7)/8)
	for i, v := range data {
		out[i*bits/8] |= v & (1<<bits - 1) << (i * bits % 8)
	}
	return out
}

// writeElements writes t's data as a file stores it, without keeping a mapped tensor in memory.
func writeElements(w io.Writer, t *tensor.Tensor) error {
	for chunk := range slices.Chunk(t.Bytes, chunkSize) {
		if _, err := w.Write(pack(chunk, t.Type.Bits())); err != nil {
			return err
		}
		release(chunk)
	}
	return nil
}
