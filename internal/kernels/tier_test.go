package kernels

import (
	"slices"
	"strings"
	"testing"
)

func TestChooseTier(t *testing.T) {
	available := []Tier{Go, AVX2}
	for name, want := range map[string]Tier{"": AVX2, "go": Go, "avx2": AVX2} {
		if got, err := chooseTier(name, available); got != want || err != nil {
			t.Errorf("%q gives %v, %v; want %v", name, got, err, want)
		}
	}
	for _, name := range []string{"avx512", "fast"} {
		if _, err := chooseTier(name, available); err == nil || !strings.Contains(err.Error(), "[go avx2]") {
			t.Errorf("%q gives error %v, want one that lists the choices", name, err)
		}
	}
}

func TestParallelVisitsEachIndexOnce(t *testing.T) {
	for _, threads := range []int{0, 1, 3, 20} {
		visits := make([]int, 7)
		Parallel(threads, len(visits), func(_, lo, hi int) {
			for i := lo; i < hi; i++ {
				visits[i]++
			}
		})
		if !slices.Equal(visits, slices.Repeat([]int{1}, 7)) {
			t.Errorf("%d threads: visits %v", threads, visits)
		}
	}
}

func TestParallelPassesOnAPanic(t *testing.T) {
	defer func() {
		if got := recover(); got != "part 1" {
			t.Errorf("recovered %v", got)
		}
	}()
	Parallel(2, 2, func(part, _, _ int) {
		if part == 1 {
			panic("part 1")
		}
	})
}
