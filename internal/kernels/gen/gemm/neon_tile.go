package main

import "qtool/internal/kernels/gen/neon"

// neonRows by panelVectors sums leave eight registers: two steps of B, and a word of A.
const neonRows = 8

// neonTile emits the code for one number of rows and vectors.
type neonTile struct {
	args    neon.Args
	integer bool
	sums    [][]neon.Vector
	// last is the part of each row's last vector that lies in C.
	last neon.Part
	a    []neon.Int
	b    neon.Int
	// column is the number of the tile's first column.
	column neon.Int
}

// tilesNEON emits one routine that branches to the code for the size of each panel.
func tilesNEON(name string, integer bool) {
	args := neon.Routine(name, "tile")
	column := neon.Copy(0)
	left := func() neon.Int { return args.Int("cols").Minus(column) }
	for rows := neonRows; rows > 0; rows /= 2 {
		neon.If(args.Int("rows").AtLeast(rows), func() {
			for vectors := panelVectors; vectors > 0; vectors-- {
				whole := (vectors - 1) * neon.Lanes
				wideEnough := func(wanted bool, label string) { left().Above(whole)(wanted, label) }
				neon.While(wideEnough, func() {
					t := newNEONTile(args, column, integer, rows, vectors)
					t.multiply()
					t.last = neon.First(left().Minus(whole))
					t.finish()
					column.Add(vectors * neon.Lanes)
				})
			}
		})
	}
	neon.Return()
}

func newNEONTile(args neon.Args, column neon.Int, integer bool, rows, vectors int) *neonTile {
	t := &neonTile{args: args, column: column, integer: integer, sums: make([][]neon.Vector, rows),
		a: args.Base("a").Spaced(args.Bytes("aStride"), rows)}
	t.b = t.atPanel("b", "panelRows")
	for r := range t.sums {
		for range vectors {
			t.sums[r] = append(t.sums[r], neon.Zero())
		}
	}
	return t
}

// atPanel returns the address of the tile's panel in a field, whose panels have the number of rows in another.
func (t *neonTile) atPanel(field, rows string) neon.Int {
	return t.args.Base(field).Element(t.args.Int(rows).Product(t.column))
}

// multiply runs through the depth, one cache line of A's rows at a time, with a round of prefetches for each.
func (t *neonTile) multiply() {
	ahead, aheadStride, left := t.atPanel("ahead", "aheadRows"), t.args.Bytes("aheadStride"), t.args.Int("depth")
	neon.DoWhile(left.Above(0), func() {
		line := neon.Copy(ahead)
		for range t.sums {
			line.Prefetch()
			line.Add(aheadStride)
		}
		ahead.Add(t.args.Bytes("aheadStep"))
		if count := left.AtMost(cacheLine / 4); t.integer {
			neon.IfElse(t.args.Within("integerSums").Byte("encoding").Equals(int16Pairs),
				func() { neon.Repeat(count, t.pairStep) }, func() { t.steps(count, neon.SDOTLane) })
		} else {
			t.steps(count, neon.FMLALane)
		}
		left.Sub(cacheLine / 4)
	})
}

// steps multiplies by lanes of A, two at a time for as long as it can.
func (t *neonTile) steps(count neon.Int, multiplyAdd func(lane int) neon.Op) {
	step := func(words int) {
		columns := make([][]neon.Vector, words)
		for k := range columns {
			columns[k] = t.nextColumns()
		}
		for r, sums := range t.sums {
			factors := neon.LoadFirst(words, t.a[r].Next(4*words))
			for k := range columns {
				for v, sum := range sums {
					multiplyAdd(k).Into(sum, columns[k][v], factors)
				}
			}
		}
	}
	neon.Steps(count, 2, func() { step(2) })
	neon.If(count.NotZero(), func() { step(1) })
}

// pairStep multiplies words of two int16, and needs no extension.
func (t *neonTile) pairStep() {
	var halves [2][]neon.Vector
	for _, column := range t.nextColumns() {
		halves[0], halves[1] = append(halves[0], neon.XTN16.Of(column)), append(halves[1], neon.SHRN16.Of(column))
	}
	for r, sums := range t.sums {
		for _, columns := range halves {
			factor := neon.SplatNextHalf(t.a[r])
			for v, sum := range sums {
				neon.SMLAL16.Into(sum, columns[v], factor)
			}
		}
	}
}

// nextColumns reads a row of B.
func (t *neonTile) nextColumns() (columns []neon.Vector) {
	for v := range t.sums[0] {
		columns = append(columns, neon.Load(t.b.At(v*neon.Bytes)))
	}
	t.b.Add(panelVectors * neon.Bytes)
	return columns
}

// dotTileNEON emits the tile of full height for one column, whose vectors run along the depth.
func dotTileNEON() {
	t := newNEONTile(neon.Routine("dotTile", "tile"), neon.Copy(0), false, neonRows, 1)
	left := t.args.Int("depth")
	for _, lanes := range []int{neon.Lanes, 1} {
		neon.Steps(left, lanes, func() {
			column := neon.LoadFirst(lanes, t.b.Next(4*lanes))
			for r, sums := range t.sums {
				neon.FMLA.Into(sums[0], neon.LoadFirst(lanes, t.a[r].Next(4*lanes)), column)
			}
		})
	}
	t.eachSum(func(sum neon.Vector) { neon.AcrossLanes(sum, neon.FADD.Into) })
	t.last = neon.Single
	t.finish()
	neon.Return()
}
