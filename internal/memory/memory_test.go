package memory

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

const mebibyte = 1 << 20

// withBudget leaves the collector's own limit alone.
func withBudget(t *testing.T, b budget) {
	old := current.Swap(&b)
	t.Cleanup(func() {
		current.Store(old)
		dropIdle()
	})
}

func TestASampleThatCannotFitIsRefusedWithTheSizeThatWould(t *testing.T) {
	f := Footprint{Weights: 10 * mebibyte, Feed: mebibyte, Peak: 80 * mebibyte, Total: 400 * mebibyte}
	if f.Need(Running) >= f.Need(Quantizing) || f.Need(Quantizing) >= f.Need(Comparing) {
		t.Errorf("the needs are %d, %d and %d", f.Need(Running), f.Need(Quantizing), f.Need(Comparing))
	}
	withBudget(t, budget{limit: 128 * mebibyte})
	if err := Expect(f, Running); err == nil || !strings.Contains(err.Error(), "about 188MiB of memory, and the limit is 128 MiB") {
		t.Errorf("got the error %v", err)
	}
	withBudget(t, budget{limit: 188 * mebibyte})
	if err := Expect(f, Running); err != nil || Share(1<<30) > mebibyte {
		t.Errorf("got the error %v, and %d bytes for a cache", err, Share(1<<30))
	}
}

func TestBuffersAreReusedUnlessFarTooLarge(t *testing.T) {
	withBudget(t, budget{limit: 1 << 40})
	first := Take(3 * LargeBuffer)
	Give(first)
	if small := Take(LargeBuffer + 1); &small[0] == &first[0] {
		t.Error("a buffer of three times the size was lent")
	}
	if again := Take(2 * LargeBuffer); &again[0] != &first[0] {
		t.Error("an idle buffer was not lent")
	}
}

func TestOnlyManyDroppedBytesAreWorthACollection(t *testing.T) {
	cycles := func() int64 { return metric("/gc/cycles/forced:gc-cycles") }
	before := cycles()
	if Dropped(mebibyte); cycles() != before {
		t.Error("a few bytes were collected")
	}
	if Dropped(leastGarbage); cycles() == before {
		t.Error("many bytes were not collected")
	}
}

func TestTakeRefusesWhatIsBeyondTheLimit(t *testing.T) {
	withBudget(t, budget{limit: 256 * mebibyte})
	defer func() {
		err, _ := recover().(error)
		if short, ok := errors.AsType[ShortageError](err); !ok || short.need < 1<<30 {
			t.Errorf("recovered %v", err)
		}
	}()
	Take(1 << 30)
}

// pass takes samples through a gate. Each keeps a buffer of its size, and pass returns the workers that fit at the end.
func pass(sizes ...int) int {
	g := NewGate(16, 16)
	defer g.Close()
	var group sync.WaitGroup
	kept := make([][]byte, len(sizes))
	for i, size := range sizes {
		group.Go(func() {
			defer g.Enter(i, int64(size))()
			kept[i] = make([]byte, size)
		})
	}
	group.Wait()
	runtime.KeepAlive(kept)
	return g.Workers()
}

func TestGateFitsWorkersToWhatOneTakes(t *testing.T) {
	withBudget(t, budget{limit: fixedNeed + 140*mebibyte, Footprint: Footprint{Partial: true}})
	if got := pass(mebibyte, mebibyte); got != 16 {
		t.Errorf("%d workers for small samples, want all 16", got)
	}
	if got := pass(32 * mebibyte); got != 3 {
		t.Errorf("%d workers of 32 MiB and a margin in 140 MiB, want 3", got)
	}
	if got := pass(mebibyte, 30*mebibyte); got != 3 {
		t.Errorf("%d workers after a larger sample, want 3", got)
	}
}

func TestGateMeasuresNothingWhereThereIsRoom(t *testing.T) {
	small := Footprint{Weights: mebibyte, Feed: 1024, Peak: mebibyte, Total: 8 * mebibyte}
	for limit, want := range map[int64]bool{64 << 30: false, 256 * mebibyte: true} {
		withBudget(t, budget{limit: limit, Footprint: small})
		if got := NewGate(16, 16).InDoubt(); got != want {
			t.Errorf("a limit of %d: in doubt is %t", limit, got)
		}
	}
}

func TestTensorsDoNotDoubleTheGarbage(t *testing.T) {
	const live = 1 << 30
	if tensors, graphs := garbagePercent(live, mebibyte), garbagePercent(live, live); tensors > 10 || graphs != 100 {
		t.Errorf("GOGC is %d for tensors and %d for graphs", tensors, graphs)
	}
}

func TestTheRecomputedShareGrowsWithTheActivations(t *testing.T) {
	for total, want := range map[int64]float64{0: 0, 48 * mebibyte: 0, 96 * mebibyte: 0.5, 256 * mebibyte: 1} {
		withBudget(t, budget{limit: 1 << 40, Footprint: Footprint{Total: total}})
		if got := RecomputedShare(); got != want {
			t.Errorf("%d bytes: the share is %v, want %v", total, got, want)
		}
	}
}

func TestMeminfo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "meminfo")
	for text, want := range map[string]uint64{"MemFree: 7 kB\nMemAvailable:    2048 kB\nBuffers: 1 kB\n": 2 * mebibyte, "MemFree: 7 kB\n": 0} {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		if got, err := fromMeminfo(path)(); got != want || (err != nil) != (want == 0) {
			t.Errorf("%q gives %d, %v", text, got, err)
		}
	}
}
