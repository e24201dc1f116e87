package main

import "qtool/internal/kernels/gen/neon"

// neonFolds accumulate the minimum, the maximum and the sum.
var neonFolds = [3]neon.Op{neon.FMIN, neon.FMAX, neon.FADD}

func accumulate(totals [3]neon.Vector, v neon.Vector) {
	for i, fold := range neonFolds {
		fold.Into(totals[i], totals[i], v)
	}
}

func neonResults(args neon.Args) [3]neon.Int {
	return [3]neon.Int{args.Int("lo"), args.Int("hi"), args.Int("sum")}
}

func rowStatsNEON() {
	args := neon.Function("rowStats", rowStatsSignature)
	row, n, out, tail := args.Int("x"), args.Int("n"), neonResults(args), neon.Load(args.Int("tail").At(0))
	neon.Repeat(args.Int("rows"), func() {
		x, left := neon.Copy(row), n.Minus(1)
		row.Add(n.Times(4))
		// The last vector of a row overlaps the one before it; tail keeps the overlap out of the sum.
		last := neon.Load(row.At(-neon.Bytes))
		even := [3]neon.Vector{last.Copy(), last.Copy(), neon.AND.Of(last, tail)}
		odd := [3]neon.Vector{last.Copy(), last.Copy(), neon.Zero()}
		neon.Steps(left, 2*neon.Lanes, func() {
			accumulate(even, neon.Load(x.Next(neon.Bytes)))
			accumulate(odd, neon.Load(x.Next(neon.Bytes)))
		})
		neon.If(left.AtLeast(neon.Lanes), func() { accumulate(even, neon.Load(x.At(0))) })
		for i, fold := range neonFolds {
			neon.AcrossLanes(fold.Of(even[i], odd[i]), fold.Into).StoreFirst(1, out[i].Next(4))
		}
	})
	neon.Return()
}

func columnStatsNEON() {
	args := neon.Function("columnStats", columnStatsSignature)
	strip, stride, out := args.Int("x"), args.Bytes("stride"), neonResults(args)
	neon.Repeat(args.Int("vectors"), func() {
		var totals [3]neon.Vector
		for i := range totals {
			totals[i] = neon.Load(out[i].At(0))
		}
		x := neon.Copy(strip)
		neon.Repeat(args.Int("rows"), func() {
			accumulate(totals, neon.Load(x.At(0)))
			x.Add(stride)
		})
		for i, total := range totals {
			total.Store(out[i].Next(neon.Bytes))
		}
		strip.Add(neon.Bytes)
	})
	neon.Return()
}

// nextOutsideNEON finds the group of four vectors that holds the element, since moving a result out of the
// vector unit is slow.
func nextOutsideNEON() {
	const vectors = 4
	args := neon.Function("nextOutside", nextOutsideSignature)
	x, n, lo, hi, i := args.Int("x"), args.Int("n"), args.Splat("lo"), args.Splat("hi"), neon.Copy(0)
	found := func() {
		i.Store(args.Result())
		neon.Return()
	}
	neon.While(i.Below(n), func() {
		least := neon.Load(x.Next(neon.Bytes))
		most := least
		for range vectors - 1 {
			v := neon.Load(x.Next(neon.Bytes))
			least, most = neon.FMIN.Of(least, v), neon.FMAX.Of(most, v)
		}
		inside := neon.AND.Of(neon.FCMGE.Of(least, lo), neon.FCMGE.Of(hi, most))
		neon.If(neon.UMINV.Of(inside).FirstBits().Equals(0), found)
		i.Add(vectors * neon.Lanes)
	})
	found()
}
