package dataset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"qtool/internal/tensor"
)

const (
	npyMagic = "\x93NUMPY"
	// pickleOpcode starts what ndarray.dump writes.
	pickleOpcode = 0x80
)

var errPickled = errors.New("holds pickled Python objects, which are never loaded; save plain arrays with " +
	"numpy.savez(file, input_name=array), one file a sample if their shapes differ")

// npyTypes maps NumPy's type codes, without their byte order, to element types.
var npyTypes = map[string]tensor.DType{
	"b1": tensor.Bool, "f2": tensor.Float16, "f4": tensor.Float32, "f8": tensor.Float64,
	"i1": tensor.Int8, "i2": tensor.Int16, "i4": tensor.Int32, "i8": tensor.Int64,
	"u1": tensor.Uint8, "u2": tensor.Uint16, "u4": tensor.Uint32, "u8": tensor.Uint64,
}

// The header is a Python dictionary with these three keys.
var (
	npyDescr = regexp.MustCompile(`['"]descr['"]\s*:\s*(?:['"]([<>|=]?)([^'"]*)['"]|\[)`)
	npyOrder = regexp.MustCompile(`['"]fortran_order['"]\s*:\s*(True|False)`)
	npyShape = regexp.MustCompile(`['"]shape['"]\s*:\s*\(([^)]*)\)`)
)

// openNPY reads the header of an .npy file of version 1, 2 or 3.
func openNPY(r io.ReaderAt, size int64) (*array, error) {
	prefix := make([]byte, 12)
	if err := readFull(r, prefix, 0); err != nil {
		return nil, err
	}
	if prefix[0] == pickleOpcode {
		return nil, errPickled
	}
	if !strings.HasPrefix(string(prefix), npyMagic) {
		return nil, errors.New("not a NumPy array; write it with numpy.save")
	}
	start, length := int64(12), int64(binary.LittleEndian.Uint32(prefix[8:]))
	switch version := prefix[6]; {
	case version == 1:
		start, length = 10, length&0xffff
	case version != 2 && version != 3:
		return nil, fmt.Errorf(".npy version %d is not supported", version)
	}
	if length > maxNPYHeader {
		return nil, fmt.Errorf("a header of %d bytes is over the limit of %d", length, maxNPYHeader)
	}
	header := make([]byte, length)
	if err := readFull(r, header, start); err != nil {
		return nil, err
	}
	a, err := parseNPYHeader(string(header))
	if err != nil {
		return nil, err
	}
	start += length
	a.data = io.NewSectionReader(r, start, size-start)
	return a, a.checkSize(size - start)
}

func parseNPYHeader(header string) (*array, error) {
	descr, order, shape := npyDescr.FindStringSubmatch(header), npyOrder.FindStringSubmatch(header), npyShape.FindStringSubmatch(header)
	if descr == nil || order == nil || shape == nil {
		return nil, errors.New("the .npy header is damaged")
	}
	elem, known := npyTypes[descr[2]]
	switch {
	case strings.HasPrefix(descr[2], "O"):
		return nil, errPickled
	case descr[2] == "":
		return nil, errors.New("holds records; save each field as an array of its own")
	case !known:
		return nil, fmt.Errorf("NumPy type %q is not supported; use floats, integers or bool", descr[2])
	}
	a := &array{elem: elem, bigEndian: descr[1] == ">", fortran: order[1] == "True"}
	for _, field := range strings.Fields(strings.ReplaceAll(shape[1], ",", " ")) {
		// Python 2 wrote long integers with an L.
		d, err := strconv.Atoi(strings.TrimSuffix(field, "L"))
		if err != nil {
			return nil, fmt.Errorf("the .npy header has the size %q", field)
		}
		a.shape = append(a.shape, d)
	}
	return a, nil
}

// npyHeader returns everything that comes before the elements in an .npy file.
func npyHeader(elem tensor.DType, shape []int) ([]byte, error) {
	for code, candidate := range npyTypes {
		if candidate != elem {
			continue
		}
		var sizes strings.Builder
		for _, d := range shape {
			sizes.WriteString(strconv.Itoa(d) + ",")
		}
		dict := fmt.Sprintf("{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", code, sizes.String())
		dict += strings.Repeat(" ", 63-(10+len(dict))%64) + "\n"
		return append(binary.LittleEndian.AppendUint16([]byte(npyMagic+"\x01\x00"), uint16(len(dict))), dict...), nil
	}
	return nil, fmt.Errorf("NumPy has no type for %s", elem)
}
