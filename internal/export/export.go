// Package export finds the models, the tokenizer and the settings in a folder that Optimum, Transformers.js,
// sentence-transformers or ONNX Runtime GenAI loads. It goes by the names of files, as those loaders do.
package export

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// Folder is an export.
type Folder struct {
	Root string
	// Models are those that a loader opens by default, an encoder before its decoders.
	Models []Model
	// Variants are other forms of them, such as model_fp16.onnx, as paths from Root.
	Variants []string
	// Files lists every file, models included, as a path from Root.
	Files []string

	// These are paths that can be opened, or "" for a file that is absent.
	Tokenizer, TokenizerConfig, PreprocessorConfig string
	Config, GenerationConfig, GenAIConfig          string
}

// Open reads the names of the files in dir and below it.
func Open(dir string) (*Folder, error) {
	files, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	f := &Folder{Root: dir, Files: files}
	if f.Models, f.Variants, err = findModels(files); err != nil {
		return nil, fmt.Errorf("%s: %w", dir, err)
	}
	f.findSettings()
	return f, nil
}

// Beside returns the model at path with what lies beside it: the tokenizer, the settings and, for the decoder of an
// encoder, the other models.
func Beside(path string) (*Folder, Model) {
	f := &Folder{Root: filepath.Dir(path)}
	// A folder that cannot be listed, or that holds no clear set of models, offers no other.
	names, _ := fs.Glob(os.DirFS(f.Root), "*"+extension)
	f.Models, _, _ = findModels(names)
	name := filepath.Base(path)
	m := Model{name, decoderRole(name)}
	if _, encodes := f.Find(Encoder); !encodes || !m.Role.IsDecoder() || !slices.Contains(f.Models, m) {
		m.Role = Lone
		f.Models = []Model{m}
	}
	for _, model := range f.Models {
		f.Files = append(f.Files, model.Path)
	}
	f.findSettings()
	return f, m
}

// IsFolder reports whether path is to be opened as an export.
func IsFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Path returns the path by which m is opened.
func (f *Folder) Path(m Model) string { return filepath.Join(f.Root, m.Path) }

// Paths lists the files and the settings, by the paths that open them.
func (f *Folder) Paths() []string {
	paths := f.Settings()
	for _, name := range f.Files {
		paths = append(paths, filepath.Join(f.Root, name))
	}
	return paths
}

// Find returns the first model with the role.
func (f *Folder) Find(role Role) (m Model, found bool) {
	i := slices.IndexFunc(f.Models, func(m Model) bool { return m.Role == role })
	if i < 0 {
		return Model{}, false
	}
	return f.Models[i], true
}

// Settings lists the tokenizer's and the settings' files that are present.
func (f *Folder) Settings() []string {
	all := []string{f.Tokenizer, f.TokenizerConfig, f.PreprocessorConfig, f.Config, f.GenerationConfig, f.GenAIConfig}
	return slices.DeleteFunc(all, func(path string) bool { return path == "" })
}

// modelsFolder is where Transformers.js and sentence-transformers keep the models, one level below the settings.
const modelsFolder = "onnx"

func (f *Folder) findSettings() {
	home := filepath.Dir(f.Path(f.Models[0]))
	places := []string{home, f.Root}
	if absolute, err := filepath.Abs(home); err == nil && filepath.Base(absolute) == modelsFolder {
		places = append(places, filepath.Join(home, ".."))
	}
	find := func(name string) string {
		for _, place := range places {
			path := filepath.Join(place, name)
			if _, err := os.Stat(path); err == nil {
				return path
			}
		}
		return ""
	}
	f.Tokenizer = find("tokenizer.json")
	f.TokenizerConfig = find("tokenizer_config.json")
	f.PreprocessorConfig = find("preprocessor_config.json")
	f.Config = find("config.json")
	f.GenerationConfig = find("generation_config.json")
	f.GenAIConfig = find("genai_config.json")
}
