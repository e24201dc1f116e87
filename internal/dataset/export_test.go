package dataset

import (
	"path/filepath"
	"slices"
	"testing"

	"qtool/internal/export"
)

func TestAnExportFillsOnlyWhatTheDataNeeds(t *testing.T) {
	folder := &export.Folder{Tokenizer: "tokenizer.json", PreprocessorConfig: "preprocessor_config.json"}
	lines, photos := save(t, "lines.txt", nil), filepath.Dir(save(t, "cat.png", nil))
	for _, c := range []struct {
		path string
		opts Options
		used []string
	}{
		{lines, Options{}, []string{folder.Tokenizer}},
		{lines, Options{Text: Text{Tokenizer: "mine.json"}}, nil},
		{save(t, "feeds.npz", nil), Options{}, nil},
		{save(t, "hello.wav", nil), Options{}, []string{folder.PreprocessorConfig}},
		{photos, Options{}, []string{folder.PreprocessorConfig}},
		{photos, Options{Images: Preprocess{Size: Size{8, 8}}}, []string{folder.PreprocessorConfig}},
		{photos, Options{Images: Preprocess{Mean: []float64{127}}}, nil},
	} {
		opts, used := c.opts.WithExport(folder, c.path)
		taken := opts.Text.Tokenizer == folder.Tokenizer || opts.Images.Preset+opts.Audio.Config == folder.PreprocessorConfig
		if !slices.Equal(used, c.used) || taken != (c.used != nil) {
			t.Errorf("%s with %+v: used %v and gave %+v", c.path, c.opts, used, opts)
		}
	}
}
