//go:build unix

package capi

import (
	"os"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

func findSymbol(library, name string) (uintptr, error) {
	handle, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return 0, err
	}
	return purego.Dlsym(handle, name)
}

// systemPath returns a path as the API's ORTCHAR_T string.
func systemPath(path string) unsafe.Pointer { return unsafe.Pointer(cString(path)) }

// takeStdout returns standard output, and sends whatever a library prints there to standard error.
func takeStdout() (*os.File, error) {
	fd, err := unix.Dup(unix.Stdout)
	if err != nil {
		return nil, err
	}
	unix.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), "responses"), unix.Dup2(unix.Stderr, unix.Stdout)
}
