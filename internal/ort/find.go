package ort

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
)

const howToGet = "Run 'pip install onnxruntime' and give --runtime the package's folder, which this prints:\n" +
	`  python -c "import onnxruntime; print(onnxruntime.__path__[0])"` + "\n" +
	"The lib folder of an ONNX Runtime release will do too, and QTOOL_RUNTIME can stand for the flag"

var libraryName = regexp.MustCompile(`^(libonnxruntime\.so[.\d]*|libonnxruntime[.\d]*\.dylib|onnxruntime\.dll)$`)

// libraryFolders are where the library lies in a release, pip's package, a site-packages and a Python environment.
var libraryFolders = []string{
	".", "lib", "capi", "onnxruntime/capi", "lib/python*/site-packages/onnxruntime/capi", "Lib/site-packages/onnxruntime/capi",
}

// FindLibrary returns the library that place is or holds. Without a place it takes QTOOL_RUNTIME, or else looks in
// the active Python environment and the system's folders.
func FindLibrary(place string) (string, error) {
	if place == "" {
		place = os.Getenv("QTOOL_RUNTIME")
	}
	if place == "" {
		return findInstalled()
	}
	info, err := os.Stat(place)
	if err != nil {
		return "", fmt.Errorf("ONNX Runtime was not found: %w\n%s", err, howToGet)
	}
	library := place
	if info.IsDir() {
		library = libraryIn(place)
	}
	if library == "" {
		return "", fmt.Errorf("ONNX Runtime was not found: %s does not hold its library\n%s", place, howToGet)
	}
	return filepath.Abs(library)
}

func findInstalled() (string, error) {
	places := slices.Concat(
		[]string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX")},
		filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")),
		[]string{"/usr/local", "/opt/homebrew", "/usr", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"},
	)
	for _, place := range places {
		// A relative place would load code from wherever qtool happens to be run.
		if !filepath.IsAbs(place) {
			continue
		}
		if library := libraryIn(place); library != "" {
			return library, nil
		}
	}
	return "", errors.New("ONNX Runtime was not found\n" + howToGet)
}

func libraryIn(folder string) string {
	for _, within := range libraryFolders {
		paths, _ := fs.Glob(os.DirFS(folder), path.Join(within, "*onnxruntime*")) // the patterns are sound
		for _, found := range paths {
			if libraryName.MatchString(path.Base(found)) {
				return filepath.Join(folder, found)
			}
		}
	}
	return ""
}

// FindProgram returns the qtool-ort that lies beside this program, or else on the PATH.
func FindProgram() (string, error) {
	name := "qtool-ort"
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	self, err := os.Executable()
	if err == nil {
		self, err = filepath.EvalSymlinks(self)
	}
	if err == nil {
		if beside, err := exec.LookPath(filepath.Join(filepath.Dir(self), name)); err == nil {
			return beside, nil
		}
	}
	found, err := exec.LookPath(name)
	if err != nil {
		return "", fmt.Errorf("%s, which loads ONNX Runtime, is neither beside qtool nor on the PATH; it comes in the same archive", name)
	}
	return found, nil
}
