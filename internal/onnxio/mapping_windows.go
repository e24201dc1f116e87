package onnxio

import "golang.org/x/sys/windows"

// dropPages relies on unlocking pages that are not locked, which reports an error and takes them
// out of the working set.
func dropPages(mapped []byte) { _ = windows.VirtualUnlock(address(mapped), uintptr(len(mapped))) }
