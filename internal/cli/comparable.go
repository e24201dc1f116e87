package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"qtool/internal/onnxio"
	"qtool/internal/plan"
)

// loadComparable opens models and gives them float ports, so that the same samples feed them all.
// After an error none is left open.
func loadComparable(cmd *cobra.Command, paths []string) ([]*onnxio.File, error) {
	var files []*onnxio.File
	for _, path := range paths {
		file, err := loadModel(cmd, path)
		if err != nil {
			return nil, errors.Join(err, closeModels(files))
		}
		files = append(files, file)
		if err := plan.FloatPorts(file.Model); err != nil {
			return nil, errors.Join(fmt.Errorf("%s: %w", path, err), closeModels(files))
		}
	}
	return files, nil
}

func closeModels(files []*onnxio.File) (err error) {
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}
