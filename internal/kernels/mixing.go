package kernels

// mixing applies a small matrix to runs of elements. The runs of one group lie a step apart in src and in dst,
// and run i of dst is the sum over j of matrix[i][j] times run j of src. No count is zero.
type mixing struct {
	dst, src []float32
	// length is that of a run, and a multiple of lineWords.
	length, dstStep, srcStep   int
	groups, dstGroup, srcGroup int
}

// A transform is one of the three matrices of Winograd's F(4, 3), for the points 0, 1, -1, 2, -2 and infinity.
type transform int

const (
	ofInputs transform = iota
	ofFilters
	ofOutputs
)

var transforms = [...][][]float32{
	ofInputs:  {{4, 0, -5, 0, 1, 0}, {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0}, {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}},
	ofFilters: {{1. / 4, 0, 0}, {-1. / 6, -1. / 6, -1. / 6}, {-1. / 6, 1. / 6, -1. / 6}, {1. / 24, 1. / 12, 1. / 6}, {1. / 24, -1. / 12, 1. / 6}, {0, 0, 1}},
	ofOutputs: {{1, 1, 1, 1, 1, 0}, {0, 1, -1, 2, -2, 0}, {0, 1, 1, 4, 4, 0}, {0, 1, -1, 8, -8, 1}},
}

func mixGo(t transform, m *mixing) {
	for g := range m.groups {
		for i, row := range transforms[t] {
			sums := m.dst[g*m.dstGroup+i*m.dstStep:][:m.length]
			clear(sums)
			for j, factor := range row {
				if factor == 0 {
					continue
				}
				for k, v := range m.src[g*m.srcGroup+j*m.srcStep:][:m.length] {
					sums[k] += factor * v
				}
			}
		}
	}
}
