package main

import "qtool/internal/kernels/gen/neon"

// arm is the target for NEON.
type arm struct{ args neon.Args }

func (t *arm) begin(name, signature string) { t.args = neon.Function(name, signature) }

func (*arm) end() { neon.Return() }

func (t *arm) endWith(result register) {
	result.(neon.Vector).StoreFirst(1, t.args.Result())
	neon.Return()
}

func (t *arm) base(slice string) register   { return t.args.Base(slice) }
func (t *arm) length(slice string) register { return t.args.Len(slice) }
func (*arm) bits(pattern uint32) value      { return value{neon.Bits(pattern)} }
func (t *arm) scalar(name string) value     { return value{t.args.Splat(name)} }
func (*arm) firstOf(base register) value    { return value{neon.Splat(base.(neon.Int).At(0))} }
func (*arm) vector() register               { return neon.NewVector() }

func (v value) arm(i int) neon.Vector { return v.at(i).(neon.Vector) }

func (*arm) emit(i instruction, out register, operands ...register) {
	vectors := make([]neon.Vector, len(operands))
	for at := range vectors {
		vectors[at] = value(operands).arm(at)
	}
	i.arm(out.(neon.Vector), vectors...)
}

func (t *arm) mulAdd(x, y, z value) value {
	out := fresh(t, x, y, z)
	for i := range out {
		out.arm(i).Set(z.arm(i))
		neon.FMLA.Into(out.arm(i), x.arm(i), y.arm(i))
	}
	return out
}

func (t *arm) ifBelow(x, limit, chosen, otherwise value) value {
	out := fresh(t, x, chosen, otherwise)
	for i := range out {
		out[i] = neon.IfBelow(x.arm(i), limit.arm(i), chosen.arm(i), otherwise.arm(i))
	}
	return out
}

func (*arm) acrossLanes(v register, combine instruction) register {
	return neon.AcrossLanes(v.(neon.Vector), combine.arm)
}

func (*arm) unroll() int { return 4 }

func (t *arm) loop(_ string, n register, body func(span)) {
	index, left := neon.Copy(0), neon.Copy(n)
	neon.Steps(left, t.unroll()*neon.Lanes, func() {
		body(armSpan{index: index, vectors: t.unroll(), part: neon.Whole})
		index.Add(t.unroll() * neon.Lanes)
	})
	neon.While(left.Above(0), func() {
		body(armSpan{index: index, vectors: 1, part: neon.First(left), left: left})
		index.Add(neon.Lanes)
		left.Sub(neon.Lanes)
	})
}

func (t *arm) byLengths(n register, both, oneX, oneY func()) {
	neon.If(t.args.Len("x").Equals(n), func() {
		neon.If(t.args.Len("y").Equals(n), both)
		oneY()
	})
	oneX()
}

// armSpan is whole vectors, or the part of one that holds what is left.
type armSpan struct {
	index, left neon.Int
	vectors     int
	part        neon.Part
}

func (s armSpan) load(base register) value {
	out, from := make(value, s.vectors), base.(neon.Int).Element(s.index)
	for i := range out {
		out[i] = s.part.Load(from.At(i * neon.Bytes))
	}
	return out
}

func (s armSpan) store(base register, v value) {
	to := base.(neon.Int).Element(s.index)
	for i := range v {
		s.part.Store(v.arm(i), to.At(i*neon.Bytes))
	}
}

func (s armSpan) fill(v register, with float64) {
	if s.part == neon.Whole {
		return
	}
	for lane := 1; lane < neon.Lanes; lane++ {
		neon.If(s.left.Below(lane+1), func() { v.(neon.Vector).SetLane(lane, neon.Constant(float32(with))) })
	}
}
