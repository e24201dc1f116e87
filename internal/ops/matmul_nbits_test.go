package ops

import (
	"math"
	"math/rand/v2"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

// The last block is short, and one row takes another way than several.
func TestMatMulNBitsPicksOutEachWeight(t *testing.T) {
	const k, n, block, blocks = 24, 3, 16, 2
	random := rand.NewChaCha8([32]byte{})
	for _, bits := range []int{2, 4, 8} {
		codes := tensor.New(tensor.Uint8, n, blocks, block*bits/8)
		_, _ = random.Read(codes.Bytes)
		scales, zeros := tensor.Vector[float32](1, 2, 3, 4, 5, 6), tensor.Vector[float32](0, 1, 1.5, 2, 3, 0.25)
		node := ir.NewNode("", "MatMulNBits", []*ir.Value{{}, {}, {}, {}}, []*ir.Value{{}},
			ir.Int("K", k), ir.Int("N", n), ir.Int("bits", bits), ir.Int("block_size", block))
		node.Domain = ir.MicrosoftDomain
		for i := range 2 * k {
			x, at := tensor.New(tensor.Float32, 1+i/k, k), i%k
			x.Floats()[at] = 1
			y, err := Evaluate(node, 1, []*tensor.Tensor{x, codes, scales, zeros})
			if err != nil {
				t.Fatal(err)
			}
			for column, got := range y[0].Floats()[:n] {
				bit, b := (column*blocks*block+at)*bits, column*blocks+at/block
				code := int(codes.Bytes[bit/8]) >> (bit % 8) % (1 << bits)
				if want := (float32(code) - zeros.Floats()[b]) * scales.Floats()[b]; math.Abs(float64(got-want)) > 1e-4 {
					t.Fatalf("%d bits, %d rows: weight %d of column %d is %v, want %v", bits, x.Shape[0], at, column, got, want)
				}
			}
		}
	}
}
