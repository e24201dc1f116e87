package cli

import (
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/ir"
	"qtool/internal/onnxio"
)

// loadModel loads a model, or the only one of an export, and notes its files.
func loadModel(cmd *cobra.Command, path string) (*onnxio.File, error) {
	path, err := loneModel(path)
	if err != nil {
		return nil, err
	}
	files := filesOf(cmd)
	// The model comes first, so that a change shows even if it spoils the loading.
	if err := files.reads(path); err != nil {
		return nil, err
	}
	file, err := onnxio.Load(path)
	if err != nil {
		return nil, err
	}
	if err := files.reads(file.Paths[1:]...); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// saveModel writes a model whose external data, if it has any, takes the place of no other file of the command.
func saveModel(cmd *cobra.Command, m *ir.Model, path string, external bool) (size int64, err error) {
	files := filesOf(cmd)
	if err := files.checkUnchanged(); err != nil {
		return 0, err
	}
	others := slices.DeleteFunc(slices.Clone(files.outputs), func(other string) bool { return other == path })
	return onnxio.Save(m, path, onnxio.SaveOptions{External: external, Protect: append(files.inputPaths(), others...)})
}

// checkDestinations makes sure early that each path that is given can be written.
func checkDestinations(paths ...string) error {
	for _, path := range paths {
		if path == "" || path == "-" {
			continue
		}
		if err := atomicfile.CheckWritable(path); err != nil {
			return err
		}
	}
	return nil
}

// writeResult writes to a file, to standard output for "-", or nowhere for "".
func writeResult(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	switch path {
	case "":
		return nil
	case "-":
		return write(cmd.OutOrStdout())
	}
	return writeFile(cmd, path, write)
}

func writeFile(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	if err := filesOf(cmd).checkUnchanged(); err != nil {
		return err
	}
	return atomicfile.Write(path, write)
}

// checkedWriter remembers the first failure of a stream, so that no printing need look for one.
type checkedWriter struct {
	io.Writer
	err error
}

func (w *checkedWriter) Write(p []byte) (int, error) {
	n, err := w.Writer.Write(p)
	if w.err == nil {
		w.err = err
	}
	return n, err
}

// hasExtension ignores case, as the readers of data do.
func hasExtension(path string, extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(path)))
}
