//go:build !race

package main

import (
	"bytes"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
)

func (w workspace) read(name string) []byte {
	content, err := os.ReadFile(w.path(name))
	w.check(err)
	return content
}

// The recipe comes through a pipe, which qtool opens once it has mapped the model. That is when the model is changed.
func TestAModelThatChangesDuringARunIsAnError(t *testing.T) {
	for name, change := range map[string]func(*os.File) error{
		"truncated": func(f *os.File) error { return f.Truncate(100) },
		"rewritten": func(f *os.File) error { _, err := f.WriteAt(make([]byte, 4096), 1<<20); return err },
	} {
		for _, recipe := range []string{"int8", "int4-weights"} {
			t.Run(name+" "+recipe, func(t *testing.T) {
				w := newWorkspace(t)
				w.check(syscall.Mkfifo(w.path("recipe.yaml"), 0o600))
				var printed strings.Builder
				cmd := w.command("", "quantize model.onnx --recipe recipe.yaml --data few.npy --jobs 2 -o out/m.onnx")
				cmd.Stderr = &printed
				w.check(cmd.Start())
				pipe, err := os.OpenFile(w.path("recipe.yaml"), os.O_WRONLY, 0)
				w.check(err)
				model, err := os.OpenFile(w.path("model.onnx"), os.O_WRONLY, 0)
				w.check(err)
				w.check(change(model))
				w.check(model.Close())
				_, err = io.WriteString(pipe, "extends: "+recipe)
				w.check(err)
				w.check(pipe.Close())
				err = cmd.Wait()
				if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(printed.String(), "model.onnx was changed") || len(w.outputs("*")) > 0 {
					t.Errorf("%v, with outputs %v:\n%s", err, w.outputs("*"), &printed)
				}
			})
		}
	}
}

func TestStandardOutputAndLinks(t *testing.T) {
	w := newWorkspace(t)
	const quantize = "quantize model.onnx --recipe dynamic -o "
	w.mustRun(quantize + "plain.onnx")
	want := w.read("plain.onnx")

	piped, err := w.command("", quantize+"/dev/stdout").Output()
	w.check(err)
	w.mustRun(quantize + "/dev/stdout > redirected.onnx")
	w.check(os.Symlink("out/target.onnx", w.path("link.onnx")))
	w.mustRun(quantize + "link.onnx")
	for name, got := range map[string][]byte{"a pipe": piped, "a redirection": w.read("redirected.onnx"), "a link": w.read("out/target.onnx")} {
		if !bytes.Equal(got, want) {
			t.Errorf("%s got %d bytes that differ from the model's %d", name, len(got), len(want))
		}
	}
	_, err = os.Readlink(w.path("link.onnx"))
	w.check(err)

	w.mustFail(w.command("", quantize+"link.onnx --external-data"), "link to another folder")
	w.mustFail(w.command("", quantize+"/dev/stdout --external-data"), "cannot go to a stream")
	w.mustFail(w.command("", quantize+"plain.onnx > /dev/full"), "no space left")
	w.mustFail(w.command("", "backends > /dev/full"), "no space left")
}
