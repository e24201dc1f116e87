// Qtool-ort loads ONNX Runtime on behalf of qtool, which thereby stays static and survives a crash of the runtime.
package main

import (
	"fmt"
	"os"

	"golang.org/x/term"

	"qtool/internal/ort/capi"
)

func main() {
	if len(os.Args) > 1 || term.IsTerminal(int(os.Stdin.Fd())) {
		fmt.Fprintln(os.Stderr, "qtool-ort is started by qtool. Keep it beside qtool, and see 'qtool verify --help'.")
		os.Exit(2)
	}
	if err := capi.Serve(); err != nil {
		fmt.Fprintln(os.Stderr, "qtool-ort:", err)
		os.Exit(1)
	}
}
