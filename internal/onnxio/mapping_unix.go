//go:build unix

package onnxio

import "golang.org/x/sys/unix"

// dropPages is only advice, so a failure changes nothing.
func dropPages(mapped []byte) { _ = unix.Madvise(mapped, unix.MADV_DONTNEED) }
