package onnxio

import (
	"bytes"
	"errors"
)

const (
	exportAdvice = ", not an ONNX model; export it to ONNX first"
	lfsMagic     = "version https://git-lfs"
)

// IsLFSPointer reports whether data starts like the stand-in that Git LFS leaves for a file.
func IsLFSPointer(data []byte) bool { return bytes.HasPrefix(data, []byte(lfsMagic)) }

// lookalikes are the files that people most often take for a model.
var lookalikes = []struct {
	offset       int
	magic, cause string
}{
	{0, lfsMagic, "this is a Git LFS pointer, not the model; fetch the file with `git lfs pull`"},
	{0, "PK\x03\x04", "this is a zip archive such as a PyTorch checkpoint" + exportAdvice},
	{0, "\x80\x02", "this is a Python pickle such as a PyTorch checkpoint" + exportAdvice},
	{0, "\x80\x04", "this is a Python pickle such as a PyTorch checkpoint" + exportAdvice},
	{6, "\x00\x00{", "this is a safetensors checkpoint" + exportAdvice},
	{0, "\x89HDF", "this is an HDF5 file such as a Keras checkpoint" + exportAdvice},
	{4, "TFL3", "this is a TensorFlow Lite model" + exportAdvice},
	{0, "GGUF", "this is a GGUF file, not an ONNX model"},
	{4, "ORTM", "this is in ONNX Runtime's own format; use the .onnx file that it was made from"},
	{0, "<", "this is a web page or XML, not an ONNX model"},
}

// diagnose improves the error for data that is some other kind of file.
func diagnose(data []byte, err error) error {
	if len(data) == 0 {
		return errors.New("the file is empty")
	}
	const irVersionTag = modelIRVersion << 3 // every exporter writes it first
	if data[0] == irVersionTag {
		return err
	}
	for _, l := range lookalikes {
		if len(data) > l.offset && bytes.HasPrefix(data[l.offset:], []byte(l.magic)) {
			return errors.New(l.cause)
		}
	}
	if errors.Is(err, errTruncated) || errors.Is(err, errDamaged) || errors.Is(err, errNoGraph) {
		return errors.New("this is not an ONNX model")
	}
	return err
}
