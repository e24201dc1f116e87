package dataset

import (
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxTextFileBytes = 256 << 20

// plainText drops a byte-order mark, and converts from UTF-16 if the mark calls for it.
func plainText(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(encoding.Nop.NewDecoder()))
}

// ReadTextFile loads a file of settings or labels.
func ReadTextFile(file string) (_ []byte, err error) {
	f, size, err := openFile(file)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if size > maxTextFileBytes {
		return nil, fmt.Errorf("%d bytes are over the limit of %d MiB", size, maxTextFileBytes>>20)
	}
	return io.ReadAll(plainText(f))
}
