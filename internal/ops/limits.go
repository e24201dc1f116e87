package ops

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

// MaxTensorBytes bounds any one computed tensor or scratch buffer. A model can ask for any size in a few
// bytes, and Go cannot recover from a failed allocation. Only tests change it.
var MaxTensorBytes = 8 << 30

// maxRank bounds the number of axes of a computed tensor, as NumPy does.
const maxRank = 64

// CheckedBytes returns the size of an array. It panics with an error if that is negative or beyond the
// limit, which spares every kernel a check; the engine reports it under the node's name.
func CheckedBytes(width int, shape ...int) int {
	if len(shape) > maxRank {
		panic(fmt.Errorf("a tensor of rank %d is beyond the limit of %d axes", len(shape), maxRank))
	}
	// Empty axes count as 1 here, so that loops over the other axes are bounded too.
	bound, size := max(width, 1), width
	for _, d := range shape {
		if d < 0 {
			panic(fmt.Errorf("the shape %v has a negative size", slices.Clone(shape)))
		}
		if d > MaxTensorBytes/bound {
			panic(fmt.Errorf("a tensor of shape %v is beyond the limit of %s", slices.Clone(shape), humanize.IBytes(uint64(MaxTensorBytes))))
		}
		bound, size = bound*max(d, 1), size*d
	}
	return size
}
