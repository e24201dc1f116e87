package capi

import (
	"os"
	"unicode/utf16"
	"unsafe"

	"golang.org/x/sys/windows"
)

func findSymbol(library, name string) (uintptr, error) {
	handle, err := windows.LoadLibraryEx(library, 0, windows.LOAD_WITH_ALTERED_SEARCH_PATH)
	if err != nil {
		return 0, err
	}
	return windows.GetProcAddress(handle, name)
}

// systemPath returns a path as the API's ORTCHAR_T string.
func systemPath(path string) unsafe.Pointer {
	return unsafe.Pointer(&utf16.Encode([]rune(path + "\x00"))[0])
}

// takeStdout returns standard output, and sends whatever a library prints there to standard error.
func takeStdout() (*os.File, error) {
	return os.Stdout, windows.SetStdHandle(windows.STD_OUTPUT_HANDLE, windows.Stderr)
}
