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
	isa           simd.ISA
	args          simd.Args
	rows, vectors int
	sums          [][]reg.VecVirtual
}

// tiles emits one routine that branches to the code for the tile's size.
func tiles(isa simd.ISA) {
	args := simd.Routine("floatTile"+isa.Name, "tile")
	for rows := tileRows[isa]; rows > 0; rows /= 2 {
		fewer := fmt.Sprintf("below_%d_rows", rows)
		if rows > 1 {
			CMPQ(args.Field("rows"), Imm(uint64(rows)))
			JL(LabelRef(fewer))
		}
		for vectors := panelVectors; vectors > 0; vectors-- {
			t := &tile{isa: isa, args: args, rows: rows, vectors: vectors}
			if vectors > 1 {
				CMPQ(args.Field("cols"), Imm(uint64((vectors-1)*isa.Lanes())))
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

func (t *tile) label(name string) string { return fmt.Sprintf("%s_%dx%d", name, t.rows, t.vectors) }

// prefetchOutput asks for the lines of C now, so that they arrive while the sums are made.
func (t *tile) prefetchOutput() {
	c, residual, stride := t.args.Base("c"), t.args.Base("residual"), t.args.Bytes("cStride")
	TESTQ(residual, residual)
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
			sum := t.isa.Vector()
			VXORPS(sum, sum, sum)
			t.sums[r] = append(t.sums[r], sum)
		}
	}
	a, b := newRows(t.args.Base("a"), t.args.Bytes("aStride"), t.rows), t.args.Base("b")
	ahead, aheadStride, left := t.args.Base("ahead"), t.args.Bytes("aheadStride"), t.args.Int("depth")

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
	simd.Repeat(t.label("step"), steps, func() { t.step(a, b) })
	SUBQ(Imm(cacheLine/4), left)
	JG(LabelRef(t.label("line")))
}

func (t *tile) step(a rows, b reg.Register) {
	columns := make([]reg.VecVirtual, t.vectors)
	for v := range columns {
		columns[v] = t.isa.Whole().Load(Mem{Base: b, Disp: v * t.isa.Bytes})
	}
	for r, sums := range t.sums {
		factor := t.isa.Splat(a.at(r))
		for v, sum := range sums {
			VFMADD231PS(columns[v], factor, sum)
		}
	}
	for _, base := range a.bases {
		ADDQ(Imm(4), base)
	}
	ADDQ(U32(panelVectors*t.isa.Bytes), b)
}

// finish applies the epilogue and stores the sums.
func (t *tile) finish() {
	lanes := make([]simd.Lanes, t.vectors)
	for v := range lanes {
		lanes[v] = t.isa.Whole()
	}
	lanes[t.vectors-1] = t.isa.First(t.args.Field("cols"), (t.vectors-1)*t.isa.Lanes())
	stride := t.args.Bytes("cStride")
	eachOf := func(field string, do func(l simd.Lanes, sum reg.VecVirtual, at Mem)) {
		row := t.args.Base(field)
		for _, sums := range t.sums {
			for v, sum := range sums {
				do(lanes[v], sum, Mem{Base: row, Disp: v * t.isa.Bytes})
			}
			ADDQ(stride, row)
		}
	}
	add := func(l simd.Lanes, sum reg.VecVirtual, at Mem) { VADDPS(l.Load(at), sum, sum) }

	t.ifSet("accumulate", func() { eachOf("c", add) })
	t.ifGiven("rowBias", func() {
		base := t.args.Base("rowBias")
		for r, sums := range t.sums {
			bias := t.isa.Splat(Mem{Base: base, Disp: 4 * r})
			for _, sum := range sums {
				VADDPS(bias, sum, sum)
			}
		}
	})
	t.ifGiven("colBias", func() {
		base := t.args.Base("colBias")
		for v, l := range lanes {
			bias := l.Load(Mem{Base: base, Disp: v * t.isa.Bytes})
			for _, sums := range t.sums {
				VADDPS(bias, sums[v], sums[v])
			}
		}
	})
	t.ifGiven("residual", func() { eachOf("residual", add) })
	t.ifSet("clamp", t.clamp)
	eachOf("c", func(l simd.Lanes, sum reg.VecVirtual, at Mem) { l.Store(sum, at) })
	VZEROUPPER()
	RET()
}

// clamp orders its operands so that NaN passes through.
func (t *tile) clamp() {
	lo, hi := t.isa.Splat(t.args.Field("lo")), t.isa.Splat(t.args.Field("hi"))
	for _, sums := range t.sums {
		for _, sum := range sums {
			VMAXPS(sum, lo, sum)
			VMINPS(sum, hi, sum)
		}
	}
}

func (t *tile) ifSet(flag string, body func()) {
	CMPB(t.args.Field(flag), Imm(0))
	t.unlessEqual(flag, body)
}

func (t *tile) ifGiven(slice string, body func()) {
	CMPQ(t.args.Len(slice), Imm(0))
	t.unlessEqual(slice, body)
}

func (t *tile) unlessEqual(name string, body func()) {
	JE(LabelRef(t.label("after_" + name)))
	body()
	Label(t.label("after_" + name))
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
