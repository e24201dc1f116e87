package main

import "qtool/internal/kernels/gen/neon"

// markNonzerosNEON builds each half of a mask from its last vector to its first, with one bit for each lane.
func markNonzerosNEON() {
	const half = sparseDepth / 2
	args := neon.Routine("markNonzeros", "marking")
	masks, column, laneBits := args.Base("masks"), args.Base("b"), neon.Bits(1)
	for lane := 1; lane < neon.Lanes; lane++ {
		laneBits.SetLane(lane, neon.Bits(1<<lane))
	}
	none := neon.Zero()
	neon.Repeat(args.Len("masks").Times(2), func() {
		marks := neon.Zero()
		for k := half - neon.Lanes; k >= 0; k -= neon.Lanes {
			zeros := neon.FCMEQ.Of(neon.Load(column.At(4*k)), none)
			marks = neon.ORR.Of(neon.SHL(neon.Lanes).Of(marks), neon.BIC.Of(laneBits, zeros))
		}
		neon.AcrossLanes(marks, neon.ORR.Into).StoreFirst(1, masks.Next(half/8))
		column.Add(4 * half)
	})
	neon.Return()
}

func sparseTileNEON() {
	args := neon.Routine("sparseTile", "sparseTile")
	neon.IfElse(args.Int("height").Equals(shortStrip), func() { columnsNEON(args, shortStrip) }, func() { columnsNEON(args, tallStrip) })
	neon.Return()
}

func columnsNEON(args neon.Args, height int) {
	a, b, masks, start, to := args.Base("a"), args.Base("b"), args.Base("masks"), args.Base("start"), args.Base("sums")
	ahead, runs, row := args.Base("ahead"), args.Int("aheadRuns"), neon.Copy(4*height)
	neon.Repeat(args.Int("cols"), func() {
		mask := neon.LoadInt(masks.Next(sparseDepth / 8))
		neon.If(runs.AtLeast(runsPerColumn), func() {
			for range runsPerColumn {
				for _, at := range linesOfRun() {
					ahead.Plus(at).Prefetch()
				}
				ahead.Add(args.Bytes("aheadStride"))
			}
			runs.Sub(runsPerColumn)
		})
		sums := make([]neon.Vector, height/neon.Lanes)
		for v := range sums {
			sums[v] = neon.Load(start.At(v * neon.Bytes))
		}
		neon.While(mask.NotZero(), func() {
			k := mask.TakeLowestBit()
			factor, from := neon.LoadFirst(1, b.Element(k).At(0)), a.Plus(k.Product(row))
			for v, sum := range sums {
				neon.FMLALane(0).Into(sum, neon.Load(from.At(v*neon.Bytes)), factor)
			}
		})
		for _, sum := range sums {
			sum.Store(to.Next(neon.Bytes))
		}
		start.Add(args.Bytes("startStride"))
		b.Add(4 * sparseDepth)
	})
}
