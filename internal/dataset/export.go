package dataset

import (
	"os"

	"qtool/internal/export"
)

// WithExport takes from an export's files whatever the data at path needs and the options leave open.
// It returns the files that it took.
func (o Options) WithExport(f *export.Folder, path string) (_ Options, used []string) {
	files := filesAt(path)
	take := func(setting *string, file string) {
		if *setting == "" && file != "" {
			*setting, used = file, append(used, file)
		}
	}
	switch {
	case mayBeText(path):
		take(&o.Text.Tokenizer, f.Tokenizer)
	case mostlyRecordings(files):
		take(&o.Audio.Config, f.PreprocessorConfig)
	case mostlyImages(files) && !o.Images.setsValues():
		take(&o.Images.Preset, f.PreprocessorConfig)
	}
	return o, used
}

// HoldsArrays reports whether the data at path is feeds already, and not text, recordings or images.
func HoldsArrays(path string) bool {
	files := filesAt(path)
	return !mayBeText(path) && !mostlyRecordings(files) && !mostlyImages(files)
}

func filesAt(path string) []string {
	if !isDir(path) {
		return []string{path}
	}
	files, _ := listFiles(path) // Open reports any failure
	return files
}

func mayBeText(path string) bool {
	info, err := os.Stat(path)
	isOther := isArchive(path) || isPickled(path) || isImage(path) || isRecording(path) || isOtherRecording(path)
	return err == nil && !info.IsDir() && !isOther
}

// setsValues reports whether p says what a pixel becomes, and so is a description in itself.
func (p Preprocess) setsValues() bool {
	return p.Scale != 0 || p.Mean != nil || p.Std != nil
}
