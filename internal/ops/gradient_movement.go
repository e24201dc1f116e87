package ops

import (
	"slices"

	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

func init() {
	registerRule(firstOnly(func(s ruleSpec) *Rule { return s.scaled(1) }),
		"Identity", "Dropout", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast")
	registerRule(castLikeRule, "CastLike")
	registerRule(transposeRule, "Transpose")
	registerRule(concatRule, "Concat")
	registerRule(firstOnly(splitRule), "Split")
	registerRule(firstOnly(gatherRule), "Gather")
	registerRule(firstOnly(func(s ruleSpec) *Rule { return s.tracing(0) }), "Slice", "Pad", "CenterCropPad", "Tile", "Trilu",
		"GatherElements", "GatherND", "Compress", "DepthToSpace", "SpaceToDepth", "ReverseSequence")
	registerRule(scatterRule, "ScatterND", "ScatterElements")
	registerRule(firstOnly(resizeRule), "Resize", "Upsample")
}

// castLikeRule gives nothing to the input that only lends its type.
func castLikeRule(s ruleSpec) *Rule {
	if s.input == 0 {
		return s.scaled(1)
	}
	return s.rule(0, func(r reverse) error {
		r.clearedResult()
		return nil
	})
}

func transposeRule(s ruleSpec) *Rule {
	perm := s.Ints("perm")
	return s.rule(0, func(r reverse) error {
		rank := r.x.Rank()
		back := r.ints(rank)
		for i := range back {
			back[(settingAt(perm, i, rank-1-i)+rank)%rank] = i
		}
		if keepsOrder(r.g.Shape, back) {
			r.passOn()
		} else {
			r.permute(r.Output(0, tensor.Float32, r.x.Shape...), r.g, back)
		}
		return nil
	})
}

func concatRule(s ruleSpec) *Rule {
	given := s.Int("axis", 0)
	return s.rule(0, func(r reverse) error {
		dst := r.Output(0, tensor.Float32, r.x.Shape...)
		axis, err := normAxis(given, r.g.Rank())
		if err != nil || dst.Len() == 0 {
			return err
		}
		outer, size, inner := r.g.Around(axis)
		before := 0
		for _, t := range r.In[:s.input] {
			before += t.Len() / outer
		}
		n := dst.Len() / outer
		copyRows(dst, 0, n, r.g, before, size*inner, outer, n)
		return nil
	})
}

func splitRule(s ruleSpec) *Rule {
	given := s.Int("axis", 0)
	if slices.Contains(s.Node.Outputs(), nil) {
		return nil
	}
	return s.rule(0, func(r reverse) error {
		axis, err := normAxis(given, r.x.Rank())
		if err != nil {
			return err
		}
		dst := r.Output(0, tensor.Float32, r.x.Shape...)
		if slices.Contains(r.gradients, nil) {
			clear(dst.Bytes)
		}
		outer, size, inner := dst.Around(axis)
		at := 0
		for i, g := range r.gradients {
			n := r.outputs[i].Shape[axis] * inner
			if g != nil {
				copyRows(dst, at, size*inner, g, 0, n, outer, n)
			}
			at += n
		}
		return nil
	})
}

func gatherRule(s ruleSpec) *Rule {
	given := s.Int("axis", 0)
	return s.rule(readsSettings, func(r reverse) error {
		axis, err := normAxis(given, r.x.Rank())
		if err != nil {
			return err
		}
		outer, size, inner := r.x.Around(axis)
		picks, g, dst := r.intsOf(r.In[1]), r.g.Floats(), r.clearedResult()
		for o := range outer {
			for i, index := range picks {
				sums := dst[(o*size+clampIndex(index, size, 0, size))*inner:][:inner]
				kernels.Add(sums, sums, g[(o*len(picks)+i)*inner:][:inner])
			}
		}
		return nil
	})
}

func scatterRule(s ruleSpec) *Rule {
	if s.input == 1 || s.Node.Text("reduction", "none") != "none" {
		return nil
	}
	return s.tracing(0, 2)
}

// tracing is the rule of any operator that only copies elements from the given inputs. It runs the operator on
// the elements' numbers, counted from 1, to find where each output came from.
func (s ruleSpec) tracing(sources ...int) *Rule {
	// Padding must come out as 0, whatever the node pads with.
	attrs := slices.DeleteFunc(slices.Clone(s.Node.Attrs), func(a ir.Attr) bool { return a.Name == "value" })
	forward := s.partAt(s.Opset, s.Node.Op, attrs...)
	reads := readsInputs
	for _, i := range sources {
		reads &^= 1 << i
	}
	return s.rule(reads, func(r reverse) error {
		inputs := slices.Clone(r.In)
		if s.Node.Is("Pad") && len(inputs) > 2 {
			inputs[2] = nil
		}
		for _, i := range sources {
			inputs[i] = r.scratchTensor(tensor.Int32, inputs[i].Shape...)
			clear(inputs[i].Bytes)
		}
		numbers := tensor.Data[int32](inputs[s.input])
		for i := range numbers {
			numbers[i] = int32(i + 1)
		}
		p := steps{call: r.Call}
		origins := p.do(forward, inputs...)
		if p.err != nil {
			return p.err
		}
		g, dst := r.g.Floats(), r.clearedResult()
		for i, origin := range tensor.Data[int32](origins) {
			if origin > 0 {
				dst[origin-1] += g[i]
			}
		}
		return nil
	})
}

// resizeRule undoes one axis at a time, with the transpose of its filter.
func resizeRule(s ruleSpec) *Rule {
	resizer, settings := readResize(s.Spec)
	return s.rule(readsSettings, func(r reverse) error {
		roi, scales, sizes := settings(r.Call)
		plan, err := resizer.plan(r.Call, roi, scales, sizes)
		if err != nil || r.g.Len() == 0 {
			r.clearedResult()
			return err
		}
		g := r.g.Floats()
		for axis, a := range plan {
			if a.unchanged() {
				continue
			}
			var f resizeFilter
			if resizer.mode == "nearest" {
				f = resizeFilter{taps: 1, index: resizer.nearestMap(r.Call, a), weight: r.floatScratch(a.out)}
				repeatInto(f.weight, justOne)
			} else {
				f = resizer.filter(r.Call, a)
			}
			next := r.floatScratch(len(g) / a.out * a.in)
			f.applyTransposed(next, g, a, r.floatScratch(tensor.Count(r.g.Shape[axis+1:])))
			g = next
		}
		copy(r.result(), g)
		return nil
	})
}

// applyTransposed takes as row a buffer for the elements of all later axes.
func (f resizeFilter) applyTransposed(dst, g []float32, a resizeAxis, row []float32) {
	clear(dst)
	for inner := len(row); len(g) > 0; dst, g = dst[a.in*inner:], g[a.out*inner:] {
		for i := range a.out {
			for k := i * f.taps; k < (i+1)*f.taps && f.index[i*f.taps] != outside; k++ {
				if inner == 1 {
					dst[f.index[k]] += f.weight[k] * g[i]
					continue
				}
				sums := dst[f.index[k]*inner:][:inner]
				kernels.Affine(row, g[i*inner:][:inner], f.weight[k], 0)
				kernels.Add(sums, sums, row)
			}
		}
	}
}
