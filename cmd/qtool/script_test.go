// These tests start the test binary again for each command, which the race detector makes slow and learns nothing from.
//go:build !race

package main

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"qtool": main}) }

// TestProcessScripts runs testdata/*.txtar, each in a folder that holds the demo's files and the stored formats.
func TestProcessScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("QTOOL_KERNELS", os.Getenv("QTOOL_KERNELS"))
			return errors.Join(
				os.CopyFS(env.WorkDir, os.DirFS(filepath.Join("..", "..", "demo"))),
				os.CopyFS(filepath.Join(env.WorkDir, "format1"), os.DirFS(filepath.Join("testdata", "format1"))),
				os.CopyFS(filepath.Join(env.WorkDir, "format2"), os.DirFS(filepath.Join("testdata", "format2"))),
			)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status, "head": head, "same": same},
	})
}

// status N ARGS... runs qtool, which must exit with N.
func status(ts *testscript.TestScript, _ bool, args []string) {
	got := 0
	if exit, failed := errors.AsType[*exec.ExitError](ts.Exec("qtool", args[1:]...)); failed {
		got = exit.ExitCode()
	}
	if strconv.Itoa(got) != args[0] {
		ts.Fatalf("exit status %d, want %s", got, args[0])
	}
}

// head N FROM TO copies the first N bytes of a file.
func head(ts *testscript.TestScript, _ bool, args []string) {
	n, err := strconv.Atoi(args[0])
	ts.Check(err)
	ts.Check(os.WriteFile(ts.MkAbs(args[2]), []byte(ts.ReadFile(args[1])[:n]), 0o600))
}

// same WANT GOT checks that two models have one graph and the same constants.
// With -nodes it leaves out the constants, which a better default may change.
func same(ts *testscript.TestScript, _ bool, args []string) {
	load := func(name string) *ir.Model {
		m, err := onnxio.Decode([]byte(ts.ReadFile(name)))
		ts.Check(err)
		return m
	}
	want, got := load(args[0]), load(args[1])
	if want.Graph.String() != got.Graph.String() || !slices.Equal(want.Opsets, got.Opsets) {
		ts.Fatalf("got %v\n%s\nwant %v\n%s", got.Opsets, got.Graph, want.Opsets, want.Graph)
	}
	if slices.Contains(args, "-nodes") {
		return
	}
	values := got.ValuesByName()
	for v := range want.Values() {
		if v.IsConst() && !sameConstant(v.Const, values[v.Name].Const) {
			ts.Fatalf("the constant %q differs", v.Name)
		}
	}
}

// sameConstant allows floats the last digits in which processors with different vector units disagree.
func sameConstant(a, b *tensor.Tensor) bool {
	if a.Type != b.Type || !slices.Equal(a.Shape, b.Shape) {
		return false
	}
	if a.Type != tensor.Float32 {
		return bytes.Equal(a.Bytes, b.Bytes)
	}
	return slices.EqualFunc(a.Floats(), b.Floats(), func(x, y float32) bool { return max(x-y, y-x) <= 1e-5*max(x, -x) })
}
