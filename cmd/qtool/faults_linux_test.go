//go:build !race

package main

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"qtool/internal/ir/irtest"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

const width = 1024

// workspace is a folder with model.onnx, prepared.onnx and its statistics, a few samples, and more samples than any
// test waits for. Outputs go to its folder out.
type workspace struct {
	*testing.T
	dir string
}

func newWorkspace(t *testing.T) workspace {
	t.Parallel()
	w := workspace{t, t.TempDir()}
	b := irtest.New(17)
	m := b.Model(b.Op("MatMul", b.Input("x", tensor.Float32, 2, width), b.Weight(width, width)))
	_, err := onnxio.Save(m, w.path("model.onnx"), onnxio.SaveOptions{})
	w.check(err)
	w.check(os.Mkdir(w.path("out"), 0o755))
	w.array("few.npy", 16, width, b.Random(1, 16, width).Bytes...)
	w.array("endless.npy", 1<<26+1, width)
	w.mustRun("prepare model.onnx -o prepared.onnx")
	w.mustRun("calibrate prepared.onnx --data few.npy -o model.stats")
	return w
}

func (w workspace) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w workspace) path(name string) string { return filepath.Join(w.dir, name) }

// array writes a sparse .npy file: start, and then zeros.
func (w workspace) array(name string, rows, columns int, start ...byte) {
	dict := fmt.Sprintf("{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d)}", rows, columns)
	header := append(binary.LittleEndian.AppendUint16([]byte("\x93NUMPY\x01\x00"), uint16(len(dict))), dict...)
	w.check(os.WriteFile(w.path(name), append(header, start...), 0o644))
	w.check(os.Truncate(w.path(name), int64(len(header)+4*rows*columns)))
}

// command runs qtool after a shell command such as ulimit. The deadline only keeps a broken build from hanging.
func (w workspace) command(before, args string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(w.Context(), 2*time.Minute)
	w.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, "sh", "-c", before+"\nexec qtool "+args)
	cmd.Dir = w.dir
	return cmd
}

func (w workspace) mustRun(args string) {
	w.Helper()
	if printed, err := w.command("", args).CombinedOutput(); err != nil {
		w.Fatalf("qtool %s: %v\n%s", args, err, printed)
	}
}

func (w workspace) mustFail(cmd *exec.Cmd, want string) {
	w.Helper()
	printed, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(printed), want) {
		w.Errorf("%q: %v, want status 1 and %q:\n%s", cmd.Args, cmd.ProcessState, want, printed)
	}
}

// outputs returns a hash of each file in out that matches pattern.
func (w workspace) outputs(pattern string) map[string][sha256.Size]byte {
	paths, err := filepath.Glob(filepath.Join(w.path("out"), pattern))
	w.check(err)
	hashes := map[string][sha256.Size]byte{}
	for _, path := range paths {
		content, err := os.ReadFile(path)
		w.check(err)
		hashes[filepath.Base(path)] = sha256.Sum256(content)
	}
	return hashes
}

// leavesOutputsAlone runs each command where it has an earlier result to damage.
func (w workspace) leavesOutputsAlone(commands []string, run func(args string)) {
	for _, name := range []string{"m.onnx", "m.onnx.data", "m.stats", "m.npz"} {
		w.check(os.WriteFile(filepath.Join(w.path("out"), name), []byte("earlier"), 0o644))
	}
	before := w.outputs("*")
	for _, args := range commands {
		if run(args); !maps.Equal(w.outputs("*"), before) {
			w.Fatalf("qtool %s changed or left files: %v", args, w.outputs("*"))
		}
	}
}

var endlessCommands = []string{
	"calibrate prepared.onnx --data endless.npy -o out/m.stats",
	"quantize model.onnx --data endless.npy --external-data -o out/m.onnx",
	"run model.onnx --data endless.npy -o out/m.npz",
}

func TestProcessStoppedWhileWorking(t *testing.T) {
	w := newWorkspace(t)
	for _, signal := range []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGKILL} {
		w.leavesOutputsAlone(endlessCommands, func(args string) {
			cmd := w.command("", args)
			pipe, err := cmd.StderrPipe()
			w.check(err)
			w.check(cmd.Start())
			// The warning about the odd row out says that the work is about to start.
			lines := bufio.NewScanner(pipe)
			lines.Scan()
			w.awaitWork(cmd.Process)
			w.check(cmd.Process.Signal(signal))
			lines.Scan()
			if err := cmd.Wait(); signal != syscall.SIGKILL && (cmd.ProcessState.ExitCode() != 1 || lines.Text() != "qtool: interrupted") {
				t.Errorf("qtool %s on %v: %v, %q", args, signal, err, lines.Text())
			}
		})
	}
}

// awaitWork returns once the process has computed for 30 ms more, however busy the machine is.
func (w workspace) awaitWork(p *os.Process) {
	ticks := func() int {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Pid))
		w.check(err)
		const state, userTime = 2, 13
		fields := strings.Fields(string(stat))
		if fields[state] == "Z" {
			w.Fatal("the process has ended")
		}
		count, err := strconv.Atoi(fields[userTime])
		w.check(err)
		return count
	}
	for start := ticks(); ticks() < start+3; {
		time.Sleep(time.Millisecond)
	}
}

func TestProcessKilledWhileWriting(t *testing.T) {
	w := newWorkspace(t)
	w.mustRun("prepare model.onnx --external-data -o out/m.onnx")
	later := w.outputs("m.*")
	for range 50 {
		w.mustRun("convert prepared.onnx --stats model.stats --external-data -o out/m.onnx")
		earlier := w.outputs("m.*")
		w.killOnceWriting("prepare model.onnx --external-data -o out/m.onnx")
		if maps.Equal(w.outputs("m.*"), earlier) {
			return
		}
		// The kill came too late. Whatever is there now must be a whole model.
		file, err := onnxio.Load(w.path("out/m.onnx"))
		w.check(err)
		w.check(file.Close())
		if now := w.outputs("m.*"); now["m.onnx"] == later["m.onnx"] && now["m.onnx.data"] != later["m.onnx.data"] {
			t.Fatal("the new model has the old weights")
		}
	}
	t.Error("the earlier output never survived")
}

func (w workspace) killOnceWriting(args string) {
	cmd := w.command("", args)
	w.check(cmd.Start())
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case <-done:
			return
		case <-time.After(100 * time.Microsecond):
		}
		hidden, err := filepath.Glob(w.path("out/.*"))
		w.check(err)
		for _, path := range hidden {
			if info, err := os.Stat(path); err == nil && info.Size() > 0 {
				_ = cmd.Process.Kill() // It may have finished.
			}
		}
	}
}

// A limit on the size of files makes writes fail part of the way, as a full disk does.
func TestProcessOnAFullDisk(t *testing.T) {
	w := newWorkspace(t)
	w.leavesOutputsAlone([]string{
		"prepare model.onnx -o out/m.onnx",
		"calibrate prepared.onnx --data few.npy -o out/m.stats",
		"merge model.stats -o out/m.stats",
		"convert prepared.onnx --stats model.stats --external-data -o out/m.onnx",
		"quantize model.onnx --data few.npy -o out/m.onnx",
		"run model.onnx --data few.npy -o out/m.npz",
	}, func(args string) { w.mustFail(w.command("ulimit -f 1", args), "file too large") })
}

func TestProcessFindsAnUnwritableOutputBeforeTheWork(t *testing.T) {
	w := newWorkspace(t)
	w.check(os.Remove(w.path("out")))
	for _, args := range endlessCommands {
		w.mustFail(w.command("", args), "out")
	}
	w.check(os.Mkdir(w.path("out"), 0o555))
	// Root may write anywhere, so it hands the commands to another user, who needs to reach the program.
	program, err := exec.LookPath("qtool")
	w.check(err)
	for _, dir := range []string{w.dir, filepath.Dir(program)} {
		w.check(os.Chmod(dir, 0o755))
		w.check(os.Chmod(filepath.Dir(dir), 0o755))
	}
	for _, args := range endlessCommands {
		cmd := w.command("", args)
		if os.Geteuid() == 0 {
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		}
		w.mustFail(cmd, "cannot write out/")
	}
}

func TestProcessUnderAMemoryCap(t *testing.T) {
	const limit = "ulimit -d 400000; export GOMAXPROCS=2"
	w := newWorkspace(t)
	if printed, err := w.command(limit, "calibrate prepared.onnx --data endless.npy --samples 50 -o out/m.stats").CombinedOutput(); err != nil {
		t.Errorf("samples from a file of 256 GiB: %v\n%s", err, printed)
	}
	for name, shape := range map[string][]int{"any.onnx": {-1, -1}, "image.onnx": {1, 3, 8, 8}} {
		b := irtest.New(17)
		_, err := onnxio.Save(b.Model(b.Op("Neg", b.Input("x", tensor.Float32, shape...))), w.path(name), onnxio.SaveOptions{})
		w.check(err)
	}
	w.array("wide.npy", 1, 1<<30)
	w.mustFail(w.command(limit, "run any.onnx --data wide.npy -o out/m.npz"), "over the limit of 2 GiB")

	// A bitmap's header that claims 30,000 pixels a side.
	header := binary.LittleEndian.AppendUint64([]byte("BM\x00\x00\x00\x00\x00\x00\x00\x00\x36\x00\x00\x00\x28\x00\x00\x00"), 30_000<<32|30_000)
	w.check(os.WriteFile(w.path("huge.bmp"), append(append(header, 1, 0, 24, 0), make([]byte, 24)...), 0o644))
	w.mustFail(w.command(limit, "run image.onnx --data huge.bmp --preprocess imagenet -o out/m.npz"), "over the limit of 200 million")
}
