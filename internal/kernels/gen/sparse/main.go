// Command sparse generates the routines of the matrix product that leaves out zeros.
package main

//go:generate go run . -out ../../sparse_amd64.s -stubs ../../sparse_stubs_amd64.go -pkg kernels

import (
	"fmt"
	"math/bits"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

// These agree with sparse_tile.go in the kernels package.
const (
	sparseDepth           = 64
	shortStrip, tallStrip = 64, 96
	runsPerColumn         = 2
	cacheLine             = 64
)

// chains is the number of independent sums that two multipliers of latency four need.
const chains = 8

func main() {
	simd.Declarations("sparse_tile.go")
	for _, isa := range simd.All {
		markNonzeros(isa)
		sparseTile(isa)
	}
	Generate()

	markNonzerosNEON()
	sparseTileNEON()
	neon.Generate("sparse")
}

// linesOfRun returns a place in each cache line of a run that is prefetched. One that is not aligned ends in one more.
func linesOfRun() (places []int) {
	for at := 0; at < 4*sparseDepth; at += cacheLine {
		places = append(places, at)
	}
	return append(places, 4*sparseDepth-1)
}

func markNonzeros(isa simd.ISA) {
	const unequal = 4
	args := simd.Routine("markNonzeros"+isa.Name, "marking")
	masks, column, none := args.Base("masks"), args.Base("b"), isa.Zero()
	simd.Repeat("column", simd.Copy(args.Len("masks")), func() {
		for k := 0; k < sparseDepth; k += isa.Lanes() {
			values, to := Mem{Base: column, Disp: 4 * k}, Mem{Base: masks, Disp: k / 8}
			if isa == simd.AVX512 {
				found := K()
				VCMPPS(Imm(unequal), values, none, found)
				KMOVW(found, to)
				continue
			}
			found, lanes := isa.Vector(), GP32()
			VCMPPS(Imm(unequal), values, none, found)
			VMOVMSKPS(found, lanes)
			MOVB(lanes.As8(), to)
		}
		ADDQ(Imm(sparseDepth/8), masks)
		ADDQ(U32(4*sparseDepth), column)
	})
	VZEROUPPER()
	RET()
}

func sparseTile(isa simd.ISA) {
	args := simd.Routine("sparseTile"+isa.Name, "sparseTile")
	CMPQ(args.Field("height"), Imm(shortStrip))
	JNE(LabelRef("tall"))
	(&strip{isa: isa, args: args, height: shortStrip}).columns()
	Label("tall")
	(&strip{isa: isa, args: args, height: tallStrip}).columns()
}

// strip emits the tile of one height.
type strip struct {
	isa    simd.ISA
	args   simd.Args
	height int
	// b is the address of the column's first element, and mask marks the elements that are left.
	b, mask reg.Register
}

func (s *strip) label(name string) LabelRef { return LabelRef(fmt.Sprint(name, "_", s.height)) }

// columns emits the loop over all of them, and returns from the routine.
func (s *strip) columns() {
	s.b = s.args.Base("b")
	start, sums, ahead, runs := s.args.Base("start"), s.args.Base("sums"), s.args.Base("ahead"), s.args.Int("aheadRuns")
	masks := s.args.Base("masks")
	// The end of a column is seldom predicted, so the next one's mask is loaded before it.
	next := simd.Copy(Mem{Base: masks})
	simd.Repeat(string(s.label("column")), s.args.Int("cols"), func() {
		s.mask = simd.Copy(next)
		ADDQ(Imm(sparseDepth/8), masks)
		MOVQ(Mem{Base: masks}, next)
		s.prefetch(ahead, runs)
		s.sum(start, sums)
		ADDQ(s.args.Bytes("startStride"), start)
		ADDQ(U32(4*s.height), sums)
		ADDQ(U32(4*sparseDepth), s.b)
	})
	VZEROUPPER()
	RET()
}

func (s *strip) prefetch(ahead, runs reg.Register) {
	SUBQ(Imm(runsPerColumn), runs)
	JL(s.label("fetched"))
	for range runsPerColumn {
		for _, at := range linesOfRun() {
			PREFETCHT1(Mem{Base: ahead, Disp: at})
		}
		ADDQ(s.args.Bytes("aheadStride"), ahead)
	}
	Label(string(s.label("fetched")))
}

// sum emits one column. Where the vectors are too few to keep the multipliers busy, two sets of sums take the terms in turn.
func (s *strip) sum(start, to reg.Register) {
	sets := make([][]reg.VecVirtual, 1)
	for at := 0; at < 4*s.height; at += s.isa.Bytes {
		sets[0] = append(sets[0], s.isa.Whole().Load(Mem{Base: start, Disp: at}))
	}
	if len(sets[0]) < chains {
		sets = append(sets, nil)
		for range sets[0] {
			sets[1] = append(sets[1], s.isa.Zero())
		}
	}
	a := s.args.Base("a")
	TESTQ(s.mask, s.mask)
	for i, sums := range sets {
		if JZ(s.label("summed")); i == 0 {
			Label(string(s.label("term")))
		}
		s.term(a, sums)
	}
	JNZ(s.label("term"))
	Label(string(s.label("summed")))
	for v, sum := range sets[0] {
		for _, other := range sets[1:] {
			VADDPS(other[v], sum, sum)
		}
		VMOVUPS(sum, Mem{Base: to, Disp: v * s.isa.Bytes})
	}
}

// term adds the first marked element's products, and leaves the zero flag set if it was the last.
func (s *strip) term(a reg.Register, sums []reg.VecVirtual) {
	k := GP64()
	TZCNTQ(s.mask, k)
	factor := s.isa.Splat(Mem{Base: s.b, Index: k, Scale: 4})
	if s.height == tallStrip {
		LEAQ(Mem{Base: k, Index: k, Scale: 2}, k)
	}
	SHLQ(Imm(uint64(bits.TrailingZeros(uint(4*s.height)))), k)
	ADDQ(a, k)
	for v, sum := range sums {
		VFMADD231PS(Mem{Base: k, Disp: v * s.isa.Bytes}, factor, sum)
	}
	BLSRQ(s.mask, s.mask)
}
