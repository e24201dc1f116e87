package main

import "qtool/internal/kernels/gen/neon"

// totals are a vector's accumulators: three sums, then a maximum and a minimum.
type totals [5]neon.Vector

func (t *totals) addProduct(sum int, x, y neon.Vector) { neon.FMLA.Into(t[sum], x, y) }

func (t *totals) widen(x neon.Vector) {
	neon.FMAX.Into(t[3], t[3], x)
	neon.FMIN.Into(t[4], t[4], x)
}

// sumVectors emits body for each vector of a slice that holds an even number of them, and ends the routine.
// Two sets of totals hide the latency of the sums, and keep them as short as those of AVX2.
func sumVectors(args neon.Args, slice string, body func(*totals)) {
	var sets [2]totals
	for i := range sets {
		for row := range sets[i] {
			sets[i][row] = neon.Zero()
		}
	}
	neon.Steps(args.Len(slice), len(sets)*neon.Lanes, func() {
		for i := range sets {
			body(&sets[i])
		}
	})
	lanes := args.Int("lanes")
	for i, set := range sets {
		for row, v := range set {
			v.Store(lanes.At(64*row + neon.Bytes*i))
		}
	}
	neon.Return()
}

func differencesNEON() {
	args := neon.Function("differences", differencesSignature)
	want, got := args.Base("want"), args.Base("got")
	sumVectors(args, "want", func(t *totals) {
		x := neon.Load(want.Next(neon.Bytes))
		d := neon.FSUB.Of(x, neon.Load(got.Next(neon.Bytes)))
		t.addProduct(0, x, x)
		t.addProduct(1, d, d)
		t.addProduct(2, x, d)
		t.widen(d)
	})
}

func roundTripNEON() {
	args := neon.Function("roundTrip", roundTripSignature)
	bounded, rounded, src, grid := args.Base("bounded"), args.Base("rounded"), args.Base("src"), args.Int("grid")
	field := func(i int) neon.Vector { return neon.Splat(grid.At(4 * i)) }
	step, lo, hi, floor, ceiling := field(0), field(1), field(2), field(3), field(4)
	sumVectors(args, "src", func(t *totals) {
		x := neon.Clamp(neon.Load(src.Next(neon.Bytes)), floor, ceiling)
		clipped := neon.Clamp(x, lo, hi)
		q := neon.FMUL.Of(neon.FRINTN.Of(neon.FDIV.Of(clipped, step)), step)
		x.Store(bounded.Next(neon.Bytes))
		q.Store(rounded.Next(neon.Bytes))
		cut, moved := neon.FSUB.Of(x, clipped), neon.FSUB.Of(q, clipped)
		t.addProduct(0, x, x)
		t.addProduct(1, cut, cut)
		t.addProduct(2, moved, moved)
		t.widen(x)
	})
}
