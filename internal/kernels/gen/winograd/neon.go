package main

import "qtool/internal/kernels/gen/neon"

func mixNEON(name string, matrix [][]float32) {
	args := neon.Routine(name, "mixing")
	factors := map[float32]neon.Vector{}
	for _, f := range distinctFactors(matrix) {
		factors[f] = neon.Constant(f)
	}
	dst, src, dstStep, srcStep := args.Base("dst"), args.Base("src"), args.Bytes("dstStep"), args.Bytes("srcStep")
	neon.Repeat(args.Int("groups"), func() {
		from, to := src.Spaced(srcStep, len(matrix[0])), dst.Spaced(dstStep, len(matrix))
		neon.Steps(args.Int("length"), neon.Lanes, func() {
			var terms []neon.Vector
			for _, line := range from {
				terms = append(terms, neon.Load(line.Next(neon.Bytes)))
			}
			for i, row := range matrix {
				weightedSumNEON(row, terms, factors).Store(to[i].Next(neon.Bytes))
			}
		})
		src.Add(args.Bytes("srcGroup"))
		dst.Add(args.Bytes("dstGroup"))
	})
	neon.Return()
}

func weightedSumNEON(row []float32, terms []neon.Vector, factors map[float32]neon.Vector) (sum neon.Vector) {
	for j, f := range row {
		switch first := sum == (neon.Vector{}); {
		case f == 0:
		case first && f == 1:
			sum = terms[j]
		case first:
			sum = neon.FMUL.Of(terms[j], factors[f])
		case f == 1:
			sum = neon.FADD.Of(sum, terms[j])
		case f == -1:
			sum = neon.FSUB.Of(sum, terms[j])
		default:
			sum = sum.Copy()
			neon.FMLA.Into(sum, terms[j], factors[f])
		}
	}
	return sum
}
