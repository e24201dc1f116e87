package ort_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"qtool/internal/ir"
	"qtool/internal/ir/irtest"
	"qtool/internal/ort"
	"qtool/internal/ort/orttest"
	"qtool/internal/tensor"
)

func TestMain(m *testing.M) { orttest.Main(m) }

// open loads y = -(x + x), with taps on the sum and on y.
func open(t *testing.T, library string) *ort.Session {
	b := irtest.New(17)
	x := b.Input("x", tensor.Float32, 1)
	sum := b.Op("Add", x, x)
	y := b.Op("Neg", sum)
	s, err := orttest.Start(t, library).Open(t.Context(), b.Model(y), ort.Options{Taps: []*ir.Value{sum, y}})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func feed(x float32) []*tensor.Tensor { return []*tensor.Tensor{tensor.Vector(x)} }

func TestProcessGivesEachCallerItsOwnAnswer(t *testing.T) {
	s := open(t, orttest.Sound)
	var group sync.WaitGroup
	for i := range 20 {
		group.Go(func() {
			x, tapped := float32(i), make([]float32, 2)
			got, err := s.RunContext(t.Context(), feed(x), func(at int, v *tensor.Tensor) { tapped[at] = v.Floats()[0] })
			if err != nil || len(got) != 1 || got[0].Floats()[0] != -2*x || !slices.Equal(tapped, []float32{2 * x, -2 * x}) {
				t.Errorf("x = %g gave %v, taps %v, error %v", x, got, tapped, err)
			}
		})
	}
	group.Wait()
}

func TestProcessFaultsAreNamed(t *testing.T) {
	for library, want := range map[string]string{
		orttest.Crashing: "ONNX Runtime crashed (exit status 7): last words",
		orttest.Garbling: "an answer that qtool cannot read",
		orttest.Refusing: "ONNX Runtime: refused",
	} {
		s := open(t, library)
		for range 2 {
			if _, err := s.RunContext(t.Context(), feed(1), nil); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want %s", library, err, want)
			}
		}
	}
}

func TestProcessThatHangsIsStopped(t *testing.T) {
	s := open(t, orttest.Hanging)
	s.SetTimeout(10 * time.Millisecond)
	if _, err := s.RunContext(t.Context(), feed(1), nil); !errors.Is(err, ort.ErrHung) {
		t.Errorf("got %v", err)
	}
	s = open(t, orttest.Hanging)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.RunContext(ctx, feed(1), nil); !errors.Is(err, context.Canceled) {
		t.Errorf("after an interrupt, got %v", err)
	}
}

func TestFindLibrary(t *testing.T) {
	for _, name := range []string{
		"libonnxruntime.so", "lib/libonnxruntime.1.24.4.dylib", "capi/onnxruntime.dll",
		"lib/python3.12/site-packages/onnxruntime/capi/libonnxruntime.so.1.24.4",
	} {
		folder := filepath.Join(t.TempDir(), "[odd]")
		want := filepath.Join(folder, name)
		decoy := filepath.Join(filepath.Dir(want), "libonnxruntime_providers_shared.so")
		if err := errors.Join(os.MkdirAll(filepath.Dir(want), 0o700), os.WriteFile(decoy, nil, 0o600)); err != nil {
			t.Fatal(err)
		}
		if _, err := ort.FindLibrary(folder); err == nil || !strings.Contains(err.Error(), "pip install") {
			t.Errorf("without %s, got %v", name, err)
		}
		if err := os.WriteFile(want, nil, 0o600); err != nil {
			t.Fatal(err)
		}
		t.Setenv("QTOOL_RUNTIME", folder)
		for _, place := range []string{folder, want, ""} {
			if got, err := ort.FindLibrary(place); got != want {
				t.Errorf("%q gave %q, %v; want %s", place, got, err, want)
			}
		}
	}
}
