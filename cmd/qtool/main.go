// Command qtool quantizes ONNX models.
package main

import (
	"os"

	"qtool/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:], os.Stdout, os.Stderr)) }
