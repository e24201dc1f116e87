package prepare_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/onnxio"
	"qtool/internal/prepare"
)

// interrupt stops a run once it has rounded so many segments.
func interrupt(t *testing.T, float *ir.Model, opts prepare.Options, segments int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	m := float.Clone()
	check(t, prepare.Rewrite(ctx, m, opts))
	opts.Progress = func(string, int) (step, done func()) {
		return func() {
			if segments--; segments == 0 {
				cancel()
			}
		}, func() {}
	}
	if _, err := prepare.Plan(ctx, m, opts); !errors.Is(err, context.Canceled) {
		t.Fatalf("the run was not interrupted: %v", err)
	}
}

func encoded(t *testing.T, float *ir.Model, opts prepare.Options) []byte {
	t.Helper()
	m, p := prepared(t, float, opts)
	check(t, p.Store(m))
	file, err := onnxio.Encode(m)
	check(t, err)
	return file
}

func TestAnInterruptedRunResumesToTheSameBytes(t *testing.T) {
	float, data := residualModel(2)
	for _, bits := range []float64{0, 5} {
		opts := options(t, "int4-weights", data)
		opts.Recipe.BitsPerWeight = bits
		want := encoded(t, float, opts)
		var resumed []int
		opts.Journal = prepare.Journal{Folder: t.TempDir(), Resumed: func(weights int) { resumed = append(resumed, weights) }}
		interrupt(t, float, opts, 1)
		interrupt(t, float, opts, 1)
		// The second of these finds everything done.
		for range 2 {
			if !bytes.Equal(encoded(t, float, opts), want) {
				t.Errorf("a budget of %v: the bytes differ after resuming with %v weights", bits, resumed)
			}
		}
		if len(resumed) != 3 || resumed[0] == 0 || resumed[1] <= resumed[0] || resumed[2] != 2*depth+1 {
			t.Errorf("a budget of %v: resumed with %v weights", bits, resumed)
		}
	}
}

func TestOnlyTheSameWorkIsResumed(t *testing.T) {
	float, data := residualModel(2)
	other, _ := residualModel(3)
	for name, change := range map[string]func(*prepare.Options) *ir.Model{
		"weights": func(*prepare.Options) *ir.Model { return other },
		"samples": func(o *prepare.Options) *ir.Model { o.Data = data.Spread(4); return float },
		"blocks":  func(o *prepare.Options) *ir.Model { o.Recipe.Default.Weights.BlockSize = 16; return float },
		"steps":   func(o *prepare.Options) *ir.Model { o.Recipe.Steps.AWQ = new(false); return float },
	} {
		opts := options(t, "int4-weights", data)
		opts.Journal = prepare.Journal{Folder: t.TempDir(), Resumed: func(int) { t.Errorf("resumed with other %s", name) }}
		interrupt(t, float, opts, 1)
		m := change(&opts)
		prepared(t, m, opts)
	}
}

func TestADamagedJournalIsNamed(t *testing.T) {
	float, data := residualModel(2)
	for _, file := range []string{"samples", "codes-1"} {
		for _, size := range []int64{0, 300} {
			opts := options(t, "int4-weights", data)
			opts.Journal.Folder = t.TempDir()
			interrupt(t, float, opts, 1)
			paths, err := filepath.Glob(filepath.Join(opts.Journal.Folder, "*", file))
			check(t, err)
			check(t, os.Truncate(paths[0], size))
			m := float.Clone()
			check(t, prepare.Rewrite(t.Context(), m, opts))
			if _, err := prepare.Plan(t.Context(), m, opts); err == nil || !strings.Contains(err.Error(), "remove it to start again") {
				t.Errorf("%s cut to %d bytes: got %v", file, size, err)
			}
		}
	}
}
