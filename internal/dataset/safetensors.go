package dataset

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"

	"qtool/internal/tensor"
)

const maxSafetensorsHeader = 16 << 20

var safetensorsTypes = map[string]tensor.DType{
	"BOOL": tensor.Bool, "F16": tensor.Float16, "BF16": tensor.BFloat16, "F32": tensor.Float32, "F64": tensor.Float64,
	"I8": tensor.Int8, "I16": tensor.Int16, "I32": tensor.Int32, "I64": tensor.Int64,
	"U8": tensor.Uint8, "U16": tensor.Uint16, "U32": tensor.Uint32, "U64": tensor.Uint64,
}

// listSafetensors lists the arrays in a file that is a length, a JSON header of that length, and data.
func listSafetensors(r io.ReaderAt, size int64) (*archive, error) {
	prefix := make([]byte, 8)
	if err := readFull(r, prefix, 0); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint64(prefix)
	if length > min(maxSafetensorsHeader, uint64(size-8)) {
		return nil, fmt.Errorf("not a whole safetensors file: a header of %d bytes is past its end or over the limit of %d", length, maxSafetensorsHeader)
	}
	var header map[string]json.RawMessage
	if err := json.NewDecoder(io.NewSectionReader(r, 8, int64(length))).Decode(&header); err != nil {
		return nil, fmt.Errorf("the safetensors header is damaged: %w", err)
	}
	delete(header, "__metadata__")
	data := io.NewSectionReader(r, 8+int64(length), size-8-int64(length))
	result := new(archive)
	for _, name := range slices.Sorted(maps.Keys(header)) {
		result.add(name, func() (*array, error) { return openSafetensor(header[name], data) })
	}
	return result, nil
}

func openSafetensor(description []byte, data *io.SectionReader) (*array, error) {
	var entry struct {
		Type    string   `json:"dtype"`
		Shape   []int    `json:"shape"`
		Offsets [2]int64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(description, &entry); err != nil {
		return nil, err
	}
	elem, known := safetensorsTypes[entry.Type]
	if !known {
		return nil, fmt.Errorf("safetensors type %q is not supported", entry.Type)
	}
	start, end := entry.Offsets[0], entry.Offsets[1]
	if start < 0 || end < start || end > data.Size() {
		return nil, fmt.Errorf("truncated: bytes %d to %d are not among the %d of data", start, end, data.Size())
	}
	a := &array{elem: elem, shape: entry.Shape, data: io.NewSectionReader(data, start, end-start)}
	return a, a.checkSize(end - start)
}
