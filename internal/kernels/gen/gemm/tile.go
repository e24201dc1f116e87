package main

import (
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// tile emits the code for one number of rows and vectors.
type tile struct {
	isa     simd.ISA
	args    simd.Args
	integer bool
	// prefix tells the labels of tiles of one size apart.
	prefix        string
	rows, vectors int
	sums          [][]reg.VecVirtual
	lastVector    simd.Lanes
	// column is the number of the tile's first column.
	column reg.Register
}

// tiles emits one routine that branches to the code for the size of each panel.
func tiles(isa simd.ISA, integer bool) {
	name := "floatTile"
	if integer {
		name = "integerTile"
	}
	args := simd.Routine(name+isa.Name, "tile")
	column := simd.Copy(U32(0))
	for rows := tileRows[isa]; rows > 0; rows /= 2 {
		fewer := fmt.Sprintf("below_%d_rows", rows)
		if rows > 1 {
			CMPQ(args.Field("rows"), Imm(uint64(rows)))
			JL(LabelRef(fewer))
		}
		for vectors := panelVectors; vectors > 0; vectors-- {
			t := &tile{isa: isa, args: args, integer: integer, rows: rows, vectors: vectors, column: column}
			Label(t.label("panel"))
			if vectors > 1 {
				CMPQ(t.columnsLeft(), Imm(uint64((vectors-1)*isa.Lanes())))
				JLE(LabelRef(t.label("narrower")))
			}
			t.prefetchOutput()
			t.multiply()
			t.finish()
			if vectors > 1 {
				Label(t.label("narrower"))
			}
		}
		if rows > 1 {
			Label(fewer)
		}
	}
}

func (t *tile) label(name string) string {
	return fmt.Sprintf("%s%s_%dx%d", t.prefix, name, t.rows, t.vectors)
}

func (t *tile) columnsLeft() reg.Register {
	left := t.args.Int("cols")
	SUBQ(t.column, left)
	return left
}

// atColumn returns the address of the tile's first column in a field.
func (t *tile) atColumn(field string) reg.Register {
	base := t.args.Base(field)
	LEAQ(Mem{Base: base, Index: t.column, Scale: 4}, base)
	return base
}

// atPanel returns the address of the tile's panel in a field, whose panels have the number of rows in another.
func (t *tile) atPanel(field, rows string) reg.Register {
	offset := t.args.Bytes(rows)
	IMULQ(t.column, offset)
	ADDQ(t.args.Base(field), offset)
	return offset
}

// prefetchOutput asks for the lines of C now, so that they arrive while the sums are made.
func (t *tile) prefetchOutput() {
	c, residual, stride := t.atColumn("c"), t.atColumn("residual"), t.args.Bytes("cStride")
	CMPQ(t.args.Len("residual"), Imm(0))
	CMOVQEQ(c, residual)
	simd.Repeat(t.label("prefetch"), t.args.Int("rows"), func() {
		for _, row := range []reg.Register{c, residual} {
			for at := 0; at < t.vectors*t.isa.Bytes; at += cacheLine {
				PREFETCHT1(Mem{Base: row, Disp: at})
			}
			ADDQ(stride, row)
		}
	})
}

// multiply runs through the depth, one cache line of A's rows at a time, with a round of prefetches for each.
func (t *tile) multiply() {
	t.sums = make([][]reg.VecVirtual, t.rows)
	for r := range t.sums {
		for range t.vectors {
			t.sums[r] = append(t.sums[r], t.isa.Zero())
		}
	}
	a, b := newRows(t.args.Base("a"), t.args.Bytes("aStride"), t.rows), t.atPanel("b", "panelRows")
	ahead, aheadStride, left := t.atPanel("ahead", "aheadRows"), t.args.Bytes("aheadStride"), t.args.Int("depth")

	Label(t.label("line"))
	line := simd.Copy(ahead)
	for range t.rows {
		PREFETCHT1(Mem{Base: line})
		ADDQ(aheadStride, line)
	}
	ADDQ(t.args.Bytes("aheadStep"), ahead)
	steps := simd.Copy(U32(cacheLine / 4))
	CMPQ(left, steps)
	CMOVQLT(left, steps)
	if t.integer {
		t.integerSteps(steps, a, b)
	} else {
		t.steps("step", steps, a, b, func(column Op, factor, sum reg.VecVirtual) { VFMADD231PS(column, factor, sum) })
	}
	SUBQ(Imm(cacheLine/4), left)
	JG(LabelRef(t.label("line")))
}

// multiplyAdd emits sum += column * factor.
type multiplyAdd func(column Op, factor, sum reg.VecVirtual)

func (t *tile) steps(name string, count reg.Register, a rows, b reg.Register, do multiplyAdd) {
	simd.Repeat(t.label(name), count, func() { t.step(a, b, do) })
}

// stepsAhead covers the latency of the second-level cache, from which a tile of four rows reads B at half of its bandwidth.
const stepsAhead = 8

func (t *tile) step(a rows, b reg.Register, do multiplyAdd) {
	columns := make([]Op, t.vectors)
	for v := range columns {
		at := Mem{Base: b, Disp: v * t.isa.Bytes}
		// Integers need a register for their products, which AVX2 has only if one column stays in memory.
		if columns[v] = at; v > 0 || !t.integer || t.isa == simd.AVX512 {
			columns[v] = t.isa.Whole().Load(at)
		}
	}
	if t.isa == simd.AVX2 && !t.integer {
		PREFETCHT0(Mem{Base: b, Disp: stepsAhead * panelVectors * t.isa.Bytes})
	}
	for r, sums := range t.sums {
		factor := t.isa.Splat(a.at(r))
		for v, sum := range sums {
			do(columns[v], factor, sum)
		}
	}
	for _, base := range a.bases {
		ADDQ(Imm(4), base)
	}
	ADDQ(U32(panelVectors*t.isa.Bytes), b)
}

// rows addresses up to eight evenly spaced rows with four registers.
type rows struct {
	bases          []reg.Register
	stride, triple reg.Register
}

func newRows(base, stride reg.Register, count int) rows {
	r := rows{bases: []reg.Register{base}, stride: stride, triple: GP64()}
	if count > 2 {
		LEAQ(Mem{Base: stride, Index: stride, Scale: 2}, r.triple)
	}
	if count > 4 {
		r.bases = append(r.bases, GP64())
		LEAQ(Mem{Base: base, Index: stride, Scale: 4}, r.bases[1])
	}
	return r
}

func (r rows) at(row int) Mem {
	base := r.bases[row/4]
	switch row % 4 {
	case 0:
		return Mem{Base: base}
	case 3:
		return Mem{Base: base, Index: r.triple, Scale: 1}
	}
	return Mem{Base: base, Index: r.stride, Scale: uint8(row % 4)}
}
