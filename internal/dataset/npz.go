package dataset

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
)

// listNPZ lists the arrays in a zip file of .npy files.
func listNPZ(r io.ReaderAt, size int64) (*archive, error) {
	z, err := zip.NewReader(r, size)
	if err != nil && !errors.Is(err, zip.ErrInsecurePath) {
		return nil, fmt.Errorf("not a whole .npz file: %w", err)
	}
	result := new(archive)
	for _, f := range z.File {
		name, isArray := strings.CutSuffix(f.Name, ".npy")
		if !isArray || strings.HasPrefix(path.Base(name), "._") {
			continue
		}
		result.ordered = result.ordered || f.Method != zip.Store
		result.add(name, func() (*array, error) { return openMember(r, size, f) })
	}
	return result, nil
}

func openMember(r io.ReaderAt, size int64, f *zip.File) (*array, error) {
	offset, err := f.DataOffset()
	if err != nil {
		return nil, err
	}
	if offset > size || f.CompressedSize64 > uint64(size-offset) {
		return nil, errors.New("truncated: the array runs past the end of the file")
	}
	if f.Method == zip.Store {
		return openNPY(io.NewSectionReader(r, offset, int64(f.CompressedSize64)), int64(f.CompressedSize64))
	}
	if f.UncompressedSize64/maxDeflateRatio > f.CompressedSize64 {
		return nil, fmt.Errorf("%d compressed bytes cannot hold the %d claimed", f.CompressedSize64, f.UncompressedSize64)
	}
	return openNPY(&inflater{file: f}, int64(f.UncompressedSize64))
}

// inflater reads a compressed member at any offset. It only moves forward, so going back starts it again.
type inflater struct {
	file *zip.File

	mu     sync.Mutex
	stream io.Reader
	offset int64
}

func (z *inflater) ReadAt(dst []byte, offset int64) (n int, err error) {
	z.mu.Lock()
	defer z.mu.Unlock()
	defer func() {
		if err != nil {
			z.stream = nil
		}
	}()
	if z.stream == nil || offset < z.offset {
		if z.stream, err = z.file.Open(); err != nil {
			return 0, err
		}
		z.offset = 0
	}
	if offset > z.offset {
		if _, err = io.CopyN(io.Discard, z.stream, offset-z.offset); err != nil {
			return 0, err
		}
	}
	n, err = io.ReadFull(z.stream, dst)
	z.offset = offset + int64(n)
	if err == nil && uint64(z.offset) == z.file.UncompressedSize64 {
		// Reading past the end has the checksum verified.
		_, err = io.Copy(io.Discard, z.stream)
	}
	return n, err
}
