// Command window generates the routines that lay out an input for a sliding window, and slide it.
package main

//go:generate go run . -out ../../window_amd64.s -stubs ../../window_stubs_amd64.go -pkg kernels

import (
	"fmt"
	"slices"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

// stencilRows output rows share each load of a weight and an offset.
const stencilRows = 4

// stencilVectors of each row give eight independent sums, which two multipliers of latency four need.
const stencilVectors = 2

// stackRows is as in the kernels package. With more, AVX2 would lack registers for their weights.
const stackRows = 3

func main() {
	simd.Declarations("stencil.go")
	simd.LaneNumbers()
	for _, isa := range simd.All {
		copyBox(isa, "copyBox", 1)
		copyBox(isa, "copyBoxEvens", 2)
		stencil(isa, "weighTaps", true)
		stencil(isa, "maxTaps", false)
	}
	Generate()

	copyBoxNEON("copyBox", 1)
	copyBoxNEON("copyBoxEvens", 2)
	stencilNEON("weighTaps", true)
	stencilNEON("maxTaps", false)
	neon.Generate("window")
}

// stencil emits a weighted sum or a maximum over the taps, for each output of each channel.
func stencil(isa simd.ISA, name string, weighted bool) {
	args := simd.Routine(name+isa.Name, "stencil")
	s := slider{isa: isa, args: args, weighted: weighted, srcRow: args.Bytes("srcRow")}
	s.lo, s.hi = isa.Splat(args.Field("lo")), isa.Splat(args.Field("hi"))
	s.weights, s.dst = args.Base("weights"), args.Base("dst")
	s.lastWhole = simd.Copy(args.Len("dst"))
	LEAQ(Mem{Base: s.dst, Index: s.lastWhole, Scale: 4, Disp: -isa.Bytes}, s.lastWhole)
	channel := simd.Copy(U32(0))
	Label("channel")
	s.start = s.lo
	if weighted {
		s.start = isa.Splat(Mem{Base: args.Base("bias"), Index: channel, Scale: 4})
	}
	s.src = args.Bytes("srcChannel")
	IMULQ(channel, s.src)
	ADDQ(args.Base("src"), s.src)
	left := args.Int("rows")
	CMPQ(left, Imm(stencilRows))
	JL(LabelRef("few"))

	Label("many")
	s.rows(stencilRows)
	SUBQ(Imm(stencilRows), left)
	JZ(LabelRef("next"))
	CMPQ(left, Imm(stencilRows))
	JGE(LabelRef("many"))
	Comment("Step back, so that the last group of rows overlaps the one before.")
	Label("back")
	SUBQ(s.srcRow, s.src)
	SUBQ(args.Bytes("cols"), s.dst)
	INCQ(left)
	CMPQ(left, Imm(stencilRows))
	JL(LabelRef("back"))
	JMP(LabelRef("many"))

	simd.Repeat("few", left, func() { s.rows(1) })

	Label("next")
	ADDQ(args.Bytes("weightStride"), s.weights)
	INCQ(channel)
	CMPQ(channel, args.Field("channels"))
	JL(LabelRef("channel"))
	VZEROUPPER()
	RET()
}

type slider struct {
	isa                       simd.ISA
	args                      simd.Args
	weighted                  bool
	src, srcRow, dst, weights reg.Register
	start, lo, hi             reg.VecVirtual
	// lastWhole is the last address in dst at which a whole vector fits.
	lastWhole reg.Register
	// end is the address after the rows in hand, and column the place in them.
	end, column reg.Register
}

// rows computes count whole rows, and moves src and dst past them. It goes from their last vector to their first, so that
// what a whole vector writes beyond the end of a row is overwritten, and only the end of dst needs a mask.
func (s *slider) rows(count int) {
	label := func(name string) LabelRef { return LabelRef(fmt.Sprintf("%s_%d", name, count)) }
	s.column, s.end = s.args.Int("cols"), s.args.Bytes("cols")
	LEAQ(Mem{Base: s.dst, Index: s.end, Scale: uint8(count)}, s.end)
	DECQ(s.column)
	ANDQ(I8(-s.isa.Lanes()), s.column)
	JZ(label("single"))
	Label(string(label("pair")))
	s.vectors(count, stencilVectors)
	SUBQ(Imm(uint64(stencilVectors*s.isa.Lanes())), s.column)
	JG(label("pair"))
	JL(label("done"))
	Label(string(label("single")))
	s.vectors(count, 1)
	Label(string(label("done")))
	MOVQ(s.end, s.dst)
	LEAQ(Mem{Base: s.src, Index: s.srcRow, Scale: uint8(count)}, s.src)
}

// vectors computes a few vectors of each row, from the one at column backward.
func (s *slider) vectors(rows, count int) {
	label := func(name string) LabelRef { return LabelRef(fmt.Sprintf("%s_%dx%d", name, rows, count)) }
	results := make([][]reg.VecVirtual, count)
	for v := range results {
		for range rows {
			result := s.isa.Vector()
			VMOVAPS(s.start, result)
			results[v] = append(results[v], result)
		}
	}
	offsets, tap := s.args.Base("offsets"), simd.Copy(U32(0))
	if s.weighted {
		s.stacks(label, results, offsets, tap)
	}
	Label(string(label("tap")))
	s.tap(results, offsets, tap)
	INCQ(tap)
	CMPQ(tap, s.args.Len("offsets"))
	JL(label("tap"))
	if s.weighted {
		Label(string(label("summed")))
		for _, result := range slices.Concat(results...) {
			VMAXPS(result, s.lo, result)
			VMINPS(result, s.hi, result)
		}
	}

	dstRow := s.args.Bytes("cols")
	store := func(v int, lanes simd.Lanes) {
		to := GP64()
		LEAQ(Mem{Base: s.dst, Index: s.column, Scale: 4, Disp: -v * s.isa.Bytes}, to)
		for _, result := range results[v] {
			lanes.Store(result, Mem{Base: to})
			ADDQ(dstRow, to)
		}
	}
	CMPQ(s.end, s.lastWhole)
	JA(label("masked"))
	store(0, s.isa.Whole())
	JMP(label("stored"))
	Label(string(label("masked")))
	left := s.args.Int("cols")
	SUBQ(s.column, left)
	store(0, s.isa.First(left, 0))
	Label(string(label("stored")))
	for v := 1; v < count; v++ {
		store(v, s.isa.Whole())
	}
}

// stacks adds the stacked taps, and jumps to the label "summed" if there are no others.
func (s *slider) stacks(label func(string) LabelRef, results [][]reg.VecVirtual, offsets, tap reg.Register) {
	Label(string(label("stack")))
	CMPQ(tap, s.args.Field("stacked"))
	JGE(label("tap"))
	simd.Repeat(string(label("column")), s.args.Int("across"), func() {
		s.stackColumn(results, offsets, tap)
		INCQ(tap)
	})
	for range stackRows - 1 {
		ADDQ(s.args.Field("across"), tap)
	}
	CMPQ(tap, s.args.Len("offsets"))
	JL(label("stack"))
	JMP(label("summed"))
}

// stackColumn adds a tap and those below it, with one load of each row of the input.
func (s *slider) stackColumn(results [][]reg.VecVirtual, offsets, tap reg.Register) {
	var weights [stackRows]reg.VecVirtual
	below := simd.Copy(tap)
	for k := range weights {
		if k > 0 {
			ADDQ(s.args.Field("across"), below)
		}
		weights[k] = s.isa.Splat(Mem{Base: s.weights, Index: below, Scale: 4})
	}
	from, rows := s.source(offsets, tap), len(results[0])
	for in := range rows + stackRows - 1 {
		if in > 0 {
			ADDQ(s.srcRow, from)
		}
		for v := range results {
			x := s.isa.Whole().Load(Mem{Base: from, Disp: -v * s.isa.Bytes})
			for r := max(0, in-stackRows+1); r <= min(in, rows-1); r++ {
				VFMADD231PS(x, weights[in-r], results[v][r])
			}
		}
	}
}

// source returns the address from which a tap reads for the vector at column.
func (s *slider) source(offsets, tap reg.Register) reg.Register {
	from := simd.Copy(Mem{Base: offsets, Index: tap, Scale: 8})
	ADDQ(s.column, from)
	LEAQ(Mem{Base: s.src, Index: from, Scale: 4}, from)
	return from
}

func (s *slider) tap(results [][]reg.VecVirtual, offsets, tap reg.Register) {
	from := s.source(offsets, tap)
	var weight reg.VecVirtual
	if s.weighted {
		weight = s.isa.Splat(Mem{Base: s.weights, Index: tap, Scale: 4})
	}
	for r := range results[0] {
		row, away := Mem{Base: from}, r
		if r == stencilRows-1 {
			ADDQ(s.srcRow, from)
			away--
		}
		if away > 0 {
			row = row.Idx(s.srcRow, uint8(away))
		}
		for v := range results {
			if at, result := row.Offset(-v*s.isa.Bytes), results[v][r]; s.weighted {
				VFMADD231PS(at, weight, result)
			} else {
				VMAXPS(result, s.isa.Whole().Load(at), result)
			}
		}
	}
}
