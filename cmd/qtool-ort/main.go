// Qtool-ort loads ONNX Runtime on behalf of qtool, which thereby stays static and survives a crash of the runtime.
package main

import (
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"qtool/internal/ort/capi"
)

func main() {
	byHand := len(os.Args) > 1 || term.IsTerminal(int(os.Stdin.Fd()))
	os.Exit(run(byHand, capi.Serve, os.Stderr))
}

// run returns the exit status.
func run(byHand bool, serve func() error, stderr io.Writer) int {
	if byHand {
		_, _ = fmt.Fprintln(stderr, "qtool-ort is started by qtool. Keep it beside qtool, and see 'qtool verify --help'.")
		return 2
	}
	if err := serve(); err != nil {
		_, _ = fmt.Fprintln(stderr, "qtool-ort:", err)
		return 1
	}
	return 0
}
