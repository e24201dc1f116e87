package main

import (
	"fmt"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/simd"
)

// dotTiles emits the tile of full height for one to four columns, whose vectors run along the depth.
func dotTiles(isa simd.ISA) {
	args := simd.Routine("dotTile"+isa.Name, "tile")
	column := simd.Copy(U32(0))
	for _, cols := range []int{1, dotColumns} {
		t := &tile{isa: isa, args: args, rows: tileRows[isa], vectors: 1, column: column, prefix: fmt.Sprintf("dots%d_", cols)}
		if cols == 1 {
			CMPQ(args.Field("cols"), Imm(1))
			JG(LabelRef("several"))
		} else {
			Label("several")
		}
		for first, count := 0, min(t.rows, isa.Registers()/2/cols); first < t.rows; first += count {
			t.dots(first, count, cols)
		}
		t.finish()
	}
}

// dots appends the sums of count rows.
func (t *tile) dots(first, count, cols int) {
	lanes := t.isa.Lanes()
	partial := make([][]reg.VecVirtual, count)
	for r := range partial {
		for range cols {
			partial[r] = append(partial[r], t.isa.Zero())
		}
	}
	a, b, left := newRows(t.args.Base("a"), t.args.Bytes("aStride"), t.rows), t.args.Base("b"), t.args.Int("depth")
	step := func(l simd.Lanes) {
		var columns []reg.VecVirtual
		for c := range cols {
			columns = append(columns, l.Load(Mem{Base: b, Disp: 4 * maxDepth * c}))
		}
		for r, sums := range partial {
			row := l.Load(a.at(first + r))
			for c, sum := range sums {
				VFMADD231PS(columns[c], row, sum)
			}
		}
	}
	name := t.label(fmt.Sprint("from", first))
	Label(name)
	CMPQ(left, Imm(uint64(lanes)))
	JLE(LabelRef(name + "_last"))
	step(t.isa.Whole())
	for _, base := range slices.Concat(a.bases, []reg.Register{b}) {
		ADDQ(Imm(uint64(t.isa.Bytes)), base)
	}
	SUBQ(Imm(uint64(lanes)), left)
	JMP(LabelRef(name))
	Label(name + "_last")
	step(t.isa.First(left, 0))
	for _, sums := range partial {
		t.sums = append(t.sums, []reg.VecVirtual{t.totals(sums)})
	}
}

// totals returns a vector whose lane c is the sum of all lanes of v[c].
func (t *tile) totals(v []reg.VecVirtual) reg.VecVirtual {
	fold := func(low, high func(...Op), x, y reg.VecVirtual) reg.VecVirtual {
		sum, other := t.isa.Vector(), t.isa.Vector()
		low(y, x, sum)
		high(y, x, other)
		VADDPS(other, sum, sum)
		return sum
	}
	front := fold(VUNPCKLPS, VUNPCKHPS, v[0], v[1%len(v)])
	back := front
	if len(v) > 2 {
		back = fold(VUNPCKLPS, VUNPCKHPS, v[2], v[3])
	}
	sum, other := fold(VUNPCKLPD, VUNPCKHPD, front, back), t.isa.Vector()
	if t.isa == simd.AVX2 {
		VPERM2F128(Imm(1), sum, sum, other)
		VADDPS(other, sum, sum)
		return sum
	}
	for _, quarters := range []uint64{0b01_00_11_10, 0b10_11_00_01} {
		VSHUFF32X4(Imm(quarters), sum, sum, other)
		VADDPS(other, sum, sum)
	}
	return sum
}
