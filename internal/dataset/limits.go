package dataset

import "fmt"

// Limits on what a file may ask for. Each is checked before anything of that size is allocated.
const (
	maxNPYHeader   = 1 << 16
	maxRank        = 32
	maxSampleBytes = 2 << 30
	maxArrayBytes  = 1 << 46
	// maxEmptySamples bounds the one kind of stack whose length the size of its file does not.
	maxEmptySamples = 1 << 20
	// maxDeflateRatio is the most that the deflate format can expand.
	maxDeflateRatio = 1032
)

// byteSize returns the size of an array, or an error when a size is negative or the whole is over limit.
// Empty axes count as one for the limit, so that no product of the other axes can overflow.
func byteSize(shape []int, elemSize int, limit int64) (int64, error) {
	if len(shape) > maxRank {
		return 0, fmt.Errorf("%d axes are over the limit of %d", len(shape), maxRank)
	}
	size, bound := int64(elemSize), int64(max(elemSize, 1))
	for _, d := range shape {
		if d < 0 {
			return 0, fmt.Errorf("shape %v has a negative size", shape)
		}
		if int64(d) > limit/bound {
			return 0, fmt.Errorf("shape %v is over the limit of %d GiB", shape, limit>>30)
		}
		size, bound = size*int64(d), bound*int64(max(d, 1))
	}
	return size, nil
}
