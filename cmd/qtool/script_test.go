// These tests start the test binary again for each command, which the race detector makes slow and learns nothing from.
//go:build !race

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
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
			)
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": status, "head": head},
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
