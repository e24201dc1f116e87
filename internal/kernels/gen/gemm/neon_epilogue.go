package main

import "qtool/internal/kernels/gen/neon"

// finish applies the epilogue and stores the sums.
func (t *neonTile) finish() {
	if t.integer {
		t.finishIntegers()
	} else {
		neon.If(t.args.Byte("accumulate").NotZero(), func() { t.withMatrix("c", neon.FADD) })
	}
	neon.If(t.args.Len("rowBias").NotZero(), func() { t.withRows(t.args.Base("rowBias"), neon.FADD) })
	neon.If(t.args.Len("colBias").NotZero(), func() { t.withColumns(t.args.Base("colBias"), neon.FADD) })
	neon.If(t.args.Len("residual").NotZero(), func() { t.withMatrix("residual", neon.FADD) })
	neon.If(t.args.Byte("clamp").NotZero(), func() {
		lo, hi := t.args.Splat("lo"), t.args.Splat("hi")
		t.eachSum(func(sum neon.Vector) { neon.FMIN.Into(sum, neon.FMAX.Of(sum, lo), hi) })
	})
	t.eachElement("c", neon.Part.Store)
}

func (t *neonTile) finishIntegers() {
	inner := t.args.Within("integerSums")
	withChannels := func(field string, combine neon.Op) {
		values := inner.Base(field)
		neon.IfElse(inner.Byte("byRow").NotZero(), func() { t.withRows(values, combine) }, func() { t.withColumns(values, combine) })
	}
	neon.If(t.args.Byte("accumulate").NotZero(), func() { t.withMatrix("c", neon.ADD) })
	neon.If(inner.Len("offsets").NotZero(), func() { withChannels("offsets", neon.ADD) })
	neon.If(inner.Len("scales").NotZero(), func() {
		t.eachSum(func(sum neon.Vector) { neon.SCVTF.Into(sum, sum) })
		withChannels("scales", neon.FMUL)
	})
}

func (t *neonTile) part(vector int) neon.Part {
	if vector == len(t.sums[0])-1 {
		return t.last
	}
	return neon.Whole
}

func (t *neonTile) eachSum(do func(sum neon.Vector)) {
	for _, sums := range t.sums {
		for _, sum := range sums {
			do(sum)
		}
	}
}

// eachElement pairs each sum with its place in a field that is laid out like C.
func (t *neonTile) eachElement(field string, do func(p neon.Part, sum neon.Vector, at neon.Memory)) {
	for r, row := range t.args.Base(field).Element(t.column).Spaced(t.args.Bytes("cStride"), len(t.sums)) {
		for v, sum := range t.sums[r] {
			do(t.part(v), sum, row.At(v*neon.Bytes))
		}
	}
}

// withMatrix, withRows and withColumns combine each sum with its element of other values.
func (t *neonTile) withMatrix(field string, combine neon.Op) {
	t.eachElement(field, func(p neon.Part, sum neon.Vector, at neon.Memory) { combine.Into(sum, sum, p.Load(at)) })
}

func (t *neonTile) withRows(values neon.Int, combine neon.Op) {
	for r, sums := range t.sums {
		value := neon.Splat(values.At(4 * r))
		for _, sum := range sums {
			combine.Into(sum, sum, value)
		}
	}
}

func (t *neonTile) withColumns(values neon.Int, combine neon.Op) {
	first := values.Element(t.column)
	for v := range t.sums[0] {
		columns := t.part(v).Load(first.At(v * neon.Bytes))
		for _, sums := range t.sums {
			combine.Into(sums[v], sums[v], columns)
		}
	}
}
