package main

import "qtool/internal/kernels/gen/neon"

func copyBoxNEON(name string, step int) {
	args := neon.Routine(name, "box")
	dst, src, cols := args.Base("dst"), args.Base("src"), args.Int("cols")
	dstRow, srcRow := args.Bytes("dstRow"), args.Bytes("srcRow")
	neon.Repeat(args.Int("channels"), func() {
		to, from := neon.Copy(dst), neon.Copy(src)
		neon.Repeat(args.Int("rows"), func() {
			copyRow(neon.Copy(to), neon.Copy(from), neon.Copy(cols), step)
			to.Add(dstRow)
			from.Add(srcRow)
		})
		dst.Add(args.Bytes("dstChannel"))
		src.Add(args.Bytes("srcChannel"))
	})
	neon.Return()
}

// copyRow never reads past the last element that it copies.
func copyRow(to, from, left neon.Int, step int) {
	neon.Steps(left, neon.Lanes, func() {
		v := neon.Load(from.At(0))
		if step == 2 {
			// Elements 3 to 6, of which REV64 brings 4 and 6 to the even lanes.
			v = neon.UZP1.Of(v, neon.REV64.Of(neon.Load(from.At(neon.Bytes-4))))
		}
		v.Store(to.Next(neon.Bytes))
		from.Add(step * neon.Bytes)
	})
	neon.Steps(left, 1, func() { neon.LoadFirst(1, from.Next(4*step)).StoreFirst(1, to.Next(4)) })
}

type neonSlider struct {
	args                              neon.Args
	weighted                          bool
	src, srcRow, dst, dstRow, weights neon.Int
	start, lo, hi                     neon.Vector
}

func stencilNEON(name string, weighted bool) {
	args := neon.Routine(name, "stencil")
	s := neonSlider{args: args, weighted: weighted, srcRow: args.Bytes("srcRow"), dst: args.Base("dst"), dstRow: args.Bytes("cols"),
		weights: args.Base("weights"), lo: args.Splat("lo"), hi: args.Splat("hi")}
	channel, bias := args.Base("src"), args.Base("bias")
	neon.Repeat(args.Int("channels"), func() {
		if s.src, s.start = neon.Copy(channel), s.lo; weighted {
			s.start = neon.Splat(bias.Next(4))
		}
		left := args.Int("rows")
		for count := stencilRows; count > 0; count /= 2 {
			neon.Steps(left, count, func() { s.rows(count) })
		}
		channel.Add(args.Bytes("srcChannel"))
		s.weights.Add(args.Bytes("weightStride"))
	})
	neon.Return()
}

// rows computes count whole rows, and moves src and dst past them.
func (s *neonSlider) rows(count int) {
	from, to, left := neon.Copy(s.src), neon.Copy(s.dst), s.args.Int("cols")
	neon.DoWhile(left.Above(0), func() {
		var results [stencilVectors][]neon.Vector
		for v := range results {
			for range count {
				results[v] = append(results[v], s.start.Copy())
			}
		}
		offsets, weights := s.args.Base("offsets"), neon.Copy(s.weights)
		neon.Repeat(s.args.Len("offsets"), func() { s.tap(results, from.Element(neon.LoadInt(offsets.Next(8))), weights) })
		for _, column := range results {
			neon.If(left.Above(0), func() { s.store(column, to, neon.First(left)) })
			to.Add(neon.Bytes)
			left.Sub(neon.Lanes)
		}
		from.Add(stencilVectors * neon.Bytes)
	})
	s.src.Add(s.srcRow.Times(uint(count)))
	s.dst.Add(s.dstRow.Times(uint(count)))
}

func (s *neonSlider) tap(results [stencilVectors][]neon.Vector, from, weights neon.Int) {
	var weight neon.Vector
	if s.weighted {
		weight = neon.LoadFirst(1, weights.Next(4))
	}
	for r := range results[0] {
		if r > 0 {
			from.Add(s.srcRow)
		}
		for v := range results {
			if x, result := neon.Load(from.At(v*neon.Bytes)), results[v][r]; s.weighted {
				neon.FMLALane(0).Into(result, x, weight)
			} else {
				neon.BIT.Into(result, x, neon.FCMGT.Of(x, result))
			}
		}
	}
}

// store writes one vector of each row.
func (s *neonSlider) store(column []neon.Vector, to neon.Int, part neon.Part) {
	for r, row := range to.Spaced(s.dstRow, len(column)) {
		result := column[r]
		if s.weighted {
			result = neon.Clamp(result, s.lo, s.hi)
		}
		part.Store(result, row.At(0))
	}
}
