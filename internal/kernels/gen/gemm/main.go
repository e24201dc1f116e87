// Command gemm generates the tiles of the matrix product, and the routine that packs their right operand.
package main

//go:generate go run . -out ../../gemm_amd64.s -stubs ../../gemm_stubs_amd64.go -pkg kernels

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"

	"qtool/internal/kernels/gen/neon"
	"qtool/internal/kernels/gen/simd"
)

// These agree with tiling.go in the kernels package.
const (
	panelVectors  = 3
	packLookahead = 4
	maxDepth      = 256
	dotColumns    = 4
	cacheLine     = 64
)

var tileRows = map[simd.ISA]int{simd.AVX2: 4, simd.AVX512: 8}

func main() {
	simd.Declarations("tile.go")
	simd.LaneNumbers()
	for _, isa := range simd.All {
		tiles(isa, false)
		tiles(isa, true)
		pack(isa)
		dotTiles(isa)
	}
	interleave()
	Generate()

	tilesNEON("floatTile", false)
	tilesNEON("integerTile", true)
	dotTileNEON()
	packNEON()
	interleaveNEON()
	neon.Generate("gemm")
}

func pack(isa simd.ISA) {
	args := simd.Routine("packRows"+isa.Name, "rowPacking")
	width := panelVectors * isa.Lanes()
	dst, src, offsets := args.Base("dst"), args.Base("src"), args.Base("offsets")
	panelStride := args.Bytes("panelStride")

	Comment("The last panel has from one column to a whole panel's width.")
	rest := args.Int("cols")
	Label("reduce")
	SUBQ(U32(width), rest)
	JG(LabelRef("reduce"))
	ADDQ(U32(width), rest)
	var last [panelVectors]simd.Lanes
	for v := range last {
		last[v] = isa.First(rest, v*isa.Lanes())
	}

	simd.Repeat("row", args.Int("depth"), func() {
		from, ahead, to := simd.Copy(Mem{Base: offsets}), simd.Copy(Mem{Base: offsets, Disp: 8 * packLookahead}), simd.Copy(dst)
		SUBQ(from, ahead)
		LEAQ(Mem{Base: src, Index: from, Scale: 4}, from)
		copyPanel := func(lanes func(v int) simd.Lanes) {
			for v := range panelVectors {
				if v*isa.Bytes%cacheLine == 0 {
					PREFETCHT0(Mem{Base: from, Index: ahead, Scale: 4, Disp: v * isa.Bytes})
				}
				VMOVUPS(lanes(v).Load(Mem{Base: from, Disp: v * isa.Bytes}), Mem{Base: to, Disp: v * isa.Bytes})
			}
		}
		left := args.Int("cols")
		Label("panel")
		SUBQ(U32(width), left)
		JLE(LabelRef("last"))
		copyPanel(func(int) simd.Lanes { return isa.Whole() })
		ADDQ(U32(4*width), from)
		ADDQ(panelStride, to)
		JMP(LabelRef("panel"))
		Label("last")
		copyPanel(func(v int) simd.Lanes { return last[v] })
		ADDQ(U32(4*width), dst)
		ADDQ(Imm(8), offsets)
	})
	VZEROUPPER()
	RET()
}
