// Package onnxio reads and writes ONNX files. It is the only package that sees protobuf.
//
// Tensor data is mapped rather than read, and streamed when it is written, so a model need not fit in memory.
// Whatever is not interpreted travels in ir's Extra fields and is written back.
package onnxio

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"

	"qtool/internal/ir"
)

// File is a loaded model. Its tensors, and those of its clones, must not be used after Close.
type File struct {
	Model *ir.Model
	// Size counts the bytes of all Paths.
	Size int64
	// Paths lists the model's file and then its external data files.
	Paths []string

	contents [][]byte
	sides    map[string][]byte
	digest   func() string
}

// Load reads the model at path, puts its nodes in order and checks it.
func Load(path string) (*File, error) {
	f := &File{sides: map[string][]byte{}}
	f.digest = sync.OnceValue(f.hash)
	data, err := f.open(path)
	if err == nil {
		f.Model, err = decode(data, f.sideFile)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), f.Close())
	}
	release(data)
	return f, nil
}

func (f *File) open(path string) ([]byte, error) {
	data, err := mapFile(path)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, err
	}
	f.Paths, f.contents, f.Size = append(f.Paths, path), append(f.contents, data), f.Size+int64(len(data))
	return data, nil
}

func (f *File) sideFile(location string) ([]byte, error) {
	location = filepath.Clean(filepath.FromSlash(location))
	if data, ok := f.sides[location]; ok {
		return data, nil
	}
	path := filepath.Join(filepath.Dir(f.Paths[0]), location)
	if !filepath.IsLocal(location) || linksOutside(path, f.Paths[0]) {
		return nil, fmt.Errorf("the external data file %q lies outside the model's folder", location)
	}
	data, err := f.open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("the external data file %q is missing; it belongs beside the model", location)
	}
	if err != nil {
		return nil, fmt.Errorf("the external data file %q: %w", location, err)
	}
	if IsLFSPointer(data) {
		return nil, fmt.Errorf("the external data file %q is a Git LFS pointer; fetch it with `git lfs pull`", location)
	}
	f.sides[location] = data
	return data, nil
}

// linksOutside reports whether links lead side out of both the model's folder and the folder of the file
// that the model itself links to. The second is where a Hugging Face cache keeps all its contents.
func linksOutside(side, model string) bool {
	target, err := resolve(side)
	if err != nil {
		return false // opening it reports the cause
	}
	inside := func(folder string) bool {
		rel, err := filepath.Rel(folder, target)
		return err == nil && filepath.IsLocal(rel)
	}
	if folder, err := resolve(filepath.Dir(model)); err == nil && inside(folder) {
		return false
	}
	file, err := resolve(model)
	return err != nil || !inside(filepath.Dir(file))
}

func resolve(path string) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(absolute)
}

// Close unmaps the files.
func (f *File) Close() error {
	var err error
	for _, data := range f.contents {
		err = errors.Join(err, unmap(data))
	}
	f.contents = nil
	return err
}

// Digest identifies the content of the files. It tells models apart; it is no defence against forgery.
func (f *File) Digest() string { return f.digest() }

// hash digests two checksums of each chunk, since CPUs compute those at the speed of memory.
func (f *File) hash() string {
	castagnoli := crc32.MakeTable(crc32.Castagnoli)
	var sums []byte
	for _, data := range f.contents {
		sums = binary.LittleEndian.AppendUint64(sums, uint64(len(data)))
		for chunk := range slices.Chunk(data, chunkSize) {
			sums = binary.LittleEndian.AppendUint32(sums, crc32.ChecksumIEEE(chunk))
			sums = binary.LittleEndian.AppendUint32(sums, crc32.Checksum(chunk, castagnoli))
			release(chunk)
		}
	}
	sum := sha256.Sum256(sums)
	return hex.EncodeToString(sum[:16])
}
