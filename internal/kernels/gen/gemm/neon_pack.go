package main

import "qtool/internal/kernels/gen/neon"

func packNEON() {
	const width = panelVectors * neon.Lanes
	args := neon.Routine("packRows", "rowPacking")
	dst, src, offsets, panelStride := args.Base("dst"), args.Base("src"), args.Base("offsets"), args.Bytes("panelStride")
	zero := neon.Zero()
	neon.Repeat(args.Int("depth"), func() {
		ahead := src.Element(neon.LoadInt(offsets.At(8 * packLookahead)))
		from, to, left := src.Element(neon.LoadInt(offsets.Next(8))), neon.Copy(dst), args.Int("cols")
		neon.Steps(left, width, func() {
			ahead.Prefetch()
			for v := range panelVectors {
				neon.Load(from.At(v * neon.Bytes)).Store(to.At(v * neon.Bytes))
			}
			ahead.Add(4 * width)
			from.Add(4 * width)
			to.Add(panelStride)
		})
		neon.If(left.NotZero(), func() {
			for v := range panelVectors {
				values := zero.Copy()
				neon.If(left.Above(0), func() { values.Set(neon.First(left).Load(from.At(v * neon.Bytes))) })
				values.Store(to.At(v * neon.Bytes))
				left.Sub(neon.Lanes)
			}
		})
		dst.Add(4 * width)
	})
	neon.Return()
}

// interleaveNEON needs a count that is a multiple of a vector's bytes. A pair is a quad with zeros in between.
func interleaveNEON() {
	args := neon.Routine("interleave", "interleaving")
	dst, parts, left := args.Base("dst"), args.Base("src").Spaced(args.Int("apart"), 4), args.Int("count")
	flip, zero, none := args.Splat("flip"), args.Splat("zero"), neon.Zero()
	next := func(part int) neon.Vector { return neon.Load(parts[part].Next(neon.Bytes)) }
	neon.IfElse(args.Byte("pairs").NotZero(), func() {
		neon.Steps(left, neon.Bytes, func() {
			for _, words := range neon.Interleave(8, [4]neon.Vector{next(0), none, next(1), none}) {
				neon.SUB16.Of(neon.EOR.Of(words, flip), zero).Store(dst.Next(neon.Bytes))
			}
		})
	}, func() {
		neon.Steps(left, neon.Bytes, func() {
			for _, words := range neon.Interleave(8, [4]neon.Vector{next(0), next(1), next(2), next(3)}) {
				neon.EOR.Of(words, flip).Store(dst.Next(neon.Bytes))
			}
		})
	})
	neon.Return()
}
