package kernels

// tiling is the size of the blocks in which a tier multiplies.
type tiling struct {
	// rows is the height of a full tile, a power of two. Tiles of half that height and so on exist too.
	rows int
	// width is the number of columns in a panel of B, which is three vectors.
	width int
	// block is the number of elements of B that stay in the second-level cache while A goes past.
	block int
	// strays is the most columns beyond the last whole vector that a dot tile takes.
	strays int
	// sparseTerm is the cost of a multiplication in a sparse tile, which loads a vector for each, in those of a dense one.
	// Only that of AVX2 is measured. The others are estimates, since their processors load less for each multiplication.
	sparseTerm float64
}

var tilings = [...]tiling{
	Go:     {rows: 4, width: 12, block: 32 << 10, sparseTerm: 1.5},
	NEON:   {rows: 8, width: 12, block: 32 << 10, strays: 1, sparseTerm: 1.4},
	AVX2:   {rows: 4, width: 24, block: 32 << 10, strays: dotColumns, sparseTerm: 1.1},
	AVX512: {rows: 8, width: 48, block: 64 << 10, strays: dotColumns, sparseTerm: 1.4},
}

const (
	// maxDepth bounds the number of terms that a tile sums in one go.
	maxDepth = 256
	// dotColumns is the most columns that a dot tile takes on any tier.
	dotColumns = 4
	// lineWords is the number of 32-bit elements in a cache line.
	lineWords = 16
	// packLookahead is the number of rows by which packing reads ahead.
	packLookahead = 4
)
