package main

import "qtool/internal/kernels/gen/neon"

// columns is one vector of the columns of a block.
type columns struct {
	neon.Args
	offset, stride neon.Int
}

// eachColumns emits a routine that runs body for every vector of columns.
func eachColumns(name, structName string, body func(columns)) {
	c := columns{Args: neon.Routine(name, structName), offset: neon.Copy(0)}
	c.stride = c.Len("scale").Times(4)
	neon.DoWhile(c.offset.Below(c.stride), func() {
		body(c)
		c.offset.Add(neon.Bytes)
	})
	neon.Return()
}

func (c columns) in(slice string) neon.Int { return c.Base(slice).Plus(c.offset) }

func (c columns) load(slice string) neon.Vector { return neon.Load(c.in(slice).At(0)) }

// around returns the bounds of the integers, relative to a zero point.
func (c columns) around(zero neon.Vector) (lo, hi neon.Vector) {
	return neon.FSUB.Of(c.Splat("lo"), zero), neon.FSUB.Of(c.Splat("hi"), zero)
}

// nearestWithinNEON gives lo for NaN, provided that v is a result of arithmetic, whose NaN is quiet.
func nearestWithinNEON(v, lo, hi neon.Vector) neon.Vector {
	return neon.FRINTN.Of(neon.FMIN.Of(neon.FMAXNM.Of(v, lo), hi))
}

func tryNEON() {
	eachColumns("tryGrid", "gridTrial", func(c columns) {
		scale := neon.FMUL.Of(c.load("step"), c.Splat("factor"))
		inverse, zero := neon.FDIV.Of(c.Splat("one"), scale), c.Splat("centre")
		neon.FMLS.Into(zero, c.load("middle"), inverse)
		zero = nearestWithinNEON(zero, c.Splat("lo"), c.Splat("hi"))
		lo, hi := c.around(zero)

		dd, dq, qq := neon.Zero(), neon.Zero(), c.Splat("least")
		x, importance := c.in("x"), c.Base("importance")
		neon.Repeat(c.Len("importance"), func() {
			v, weight := neon.FMUL.Of(neon.Load(x.At(0)), inverse), neon.Splat(importance.Next(4))
			q := nearestWithinNEON(v, lo, hi)
			d := neon.FSUB.Of(v, q)
			weighted := neon.FMUL.Of(weight, d)
			neon.FMLA.Into(dd, weighted, d)
			neon.FMLA.Into(dq, weighted, q)
			neon.FMLA.Into(qq, neon.FMUL.Of(weight, q), q)
			x.Add(c.stride)
		})

		stretch := neon.FDIV.Of(dq, qq)
		neon.FMLS.Into(dd, stretch, dq)
		loss := neon.FMUL.Of(neon.FMUL.Of(dd, scale), scale)
		neon.FMLA.Into(scale, scale, stretch)
		better := neon.FCMGT.Of(c.load("loss"), loss)
		keep := func(slice string, v neon.Vector) {
			best := c.load(slice)
			neon.BIT.Into(best, v, better)
			best.Store(c.in(slice).At(0))
		}
		keep("loss", loss)
		keep("scale", scale)
		keep("zero", zero)
	})
}

func packNEON() {
	eachColumns("packGrid", "gridPacking", func(c columns) {
		scale, zero := c.load("scale"), c.load("zero")
		lo, hi := c.around(zero)
		x, word, shift, bits := c.in("x"), neon.Zero(), neon.Zero(), c.Splat("bits")
		neon.Repeat(c.Int("count"), func() {
			q := neon.FADD.Of(nearestWithinNEON(neon.FDIV.Of(neon.Load(x.At(0)), scale), lo, hi), zero)
			neon.ORR.Into(word, word, neon.USHL.Of(neon.FCVTNS.Of(q), shift))
			neon.ADD.Into(shift, shift, bits)
			x.Add(c.stride)
		})
		word.Store(c.in("words").At(0))
	})
}
