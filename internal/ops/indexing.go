package ops

import (
	"fmt"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("GatherElements", 11, gatherAt(locateElements))
	register("GatherND", 11, gatherAt(locateSlices))
	register("Scatter", 9, scatterAt(locateElements))
	register("ScatterElements", 11, scatterAt(locateElements))
	register("ScatterND", 11, scatterAt(locateSlices))
	register("TensorScatter", 24, buildTensorScatter)
}

// places are the parts of a tensor that a list of indices names.
type places struct {
	// offsets says where each part starts, and size how many elements it has.
	offsets []int
	size    int
	// shape is that of all the parts together.
	shape []int
}

// A locator reads the indices in input 1 as places in input 0.
type locator func(c *Call) (places, error)

// wrapIndex turns an index that may count from the end into one below size.
func wrapIndex(index, size int) (int, error) {
	if index < -size || index >= size {
		return 0, fmt.Errorf("index %d is out of range for an axis of size %d", index, size)
	}
	if index < 0 {
		index += size
	}
	return index, nil
}

func locateElements(s *Spec) locator {
	given := s.Int("axis", 0)
	return func(c *Call) (places, error) {
		data, indices := c.In[0], c.In[1]
		axis, err := normAxis(given, data.Rank())
		if err != nil {
			return places{}, err
		}
		fits := indices.Rank() == data.Rank()
		for i := 0; fits && i < data.Rank(); i++ {
			fits = i == axis || indices.Shape[i] <= data.Shape[i]
		}
		if !fits {
			return places{}, fmt.Errorf("the indices %s do not suit the data %s", indices, data)
		}
		offsets, strides := c.intsOf(indices), c.strides(data.Shape)
		step := strides[axis]
		strides[axis] = 0
		for r := c.runs(indices.Shape, strides); r.more(); r.next() {
			for i := range r.n {
				index, err := wrapIndex(offsets[r.pos+i], data.Shape[axis])
				if err != nil {
					return places{}, err
				}
				offsets[r.pos+i] = r.at[0] + i*r.step[0] + index*step
			}
		}
		return places{offsets, 1, indices.Shape}, nil
	}
}

func locateSlices(s *Spec) locator {
	batch := s.Int("batch_dims", 0)
	return func(c *Call) (places, error) {
		data, indices := c.In[0], c.In[1]
		last := indices.Rank() - 1
		if batch < 0 || last < batch || batch+indices.Shape[last] > data.Rank() || !slices.Equal(indices.Shape[:batch], data.Shape[:batch]) {
			return places{}, fmt.Errorf("the indices %s do not suit the data %s", indices, data)
		}
		depth, perBatch := indices.Shape[last], tensor.Count(indices.Shape[batch:last])
		rest, list := data.Shape[batch+depth:], valuesAs[int64](c, indices)
		p := places{c.ints(tensor.Count(indices.Shape[:last])), tensor.Count(rest), append(c.dims(indices.Shape[:last], len(rest)), rest...)}
		for i := range p.offsets {
			offset := i / perBatch
			for k, size := range data.Shape[batch : batch+depth] {
				index, err := wrapIndex(int(list[i*depth+k]), size)
				if err != nil {
					return places{}, err
				}
				offset = offset*size + index
			}
			p.offsets[i] = offset * p.size
		}
		return p, nil
	}
}

func gatherAt(newLocator func(*Spec) locator) Builder {
	return func(s *Spec) (Kernel, error) {
		locate := newLocator(s)
		return func(c *Call) error {
			p, err := locate(c)
			if err != nil {
				return err
			}
			y := c.Output(0, c.In[0].Type, p.shape...)
			for i, offset := range p.offsets {
				copyElements(y, i*p.size, c.In[0], offset, p.size)
			}
			return nil
		}, nil
	}
}

func scatterAt(newLocator func(*Spec) locator) Builder {
	return func(s *Spec) (Kernel, error) {
		locate, reduction := newLocator(s), s.Choice("reduction", "none", "add", "mul", "max", "min")
		return func(c *Call) error {
			p, err := locate(c)
			if err != nil {
				return err
			}
			return p.scatter(c, c.In[2], reduction)
		}, nil
	}
}

// scatter makes output 0 a copy of input 0 with updates at the places.
func (p places) scatter(c *Call, updates *tensor.Tensor, reduction string) error {
	data := c.In[0]
	if updates.Type != data.Type || !slices.Equal(updates.Shape, p.shape) {
		return fmt.Errorf("the updates are %s, not %s%v", updates, data.Type, slices.Clone(p.shape))
	}
	y := c.Output(0, data.Type, data.Shape...)
	copy(y.Bytes, data.Bytes)
	switch {
	case reduction == "none":
		for i, offset := range p.offsets {
			copyElements(y, offset, updates, i*p.size, p.size)
		}
	case y.Type.IsFloat():
		scatterInto[float64](c, y, updates, p, reduction)
	case y.Type == tensor.Uint64:
		scatterInto[uint64](c, y, updates, p, reduction)
	default:
		scatterInto[int64](c, y, updates, p, reduction)
	}
	return nil
}

// scatterInto combines updates with the values of y, in the wider type T.
func scatterInto[T tensor.Number](c *Call, y, updates *tensor.Tensor, p places, reduction string) {
	combine := map[string]func(a, b T) T{
		"add": func(a, b T) T { return a + b }, "mul": func(a, b T) T { return a * b },
		"max": func(a, b T) T { return max(a, b) }, "min": func(a, b T) T { return min(a, b) },
	}[reduction]
	dst, src := valuesAs[T](c, y), valuesAs[T](c, updates)
	for i, offset := range p.offsets {
		for k, v := range src[i*p.size:][:p.size] {
			dst[offset+k] = combine(dst[offset+k], v)
		}
	}
	storeResult(y, dst)
}

func buildTensorScatter(s *Spec) (Kernel, error) {
	given, circular := s.Int("axis", -2), s.Choice("mode", "linear", "circular") == "circular"
	return func(c *Call) error {
		cache, update, starts := c.In[0], c.In[1], c.intsOf(c.Input(2))
		axis, err := normAxis(given, cache.Rank())
		if err != nil {
			return err
		}
		if starts == nil {
			starts = c.ints(cache.Shape[0])
		}
		if axis == 0 || update.Rank() != cache.Rank() || update.Shape[axis] > cache.Shape[axis] || len(starts) != cache.Shape[0] {
			return fmt.Errorf("the update %s at %d positions does not suit axis %d of the cache %s", update, len(starts), axis, cache)
		}
		outer, size, inner := cache.Around(axis)
		steps := update.Shape[axis]
		p := places{c.ints(outer * steps), inner, c.dims(cache.Shape, 0)}
		p.shape[axis] = steps
		for i := range p.offsets {
			at := starts[i/steps/(outer/len(starts))] + i%steps
			if circular {
				at = edgeWrap(at, size)
			}
			if at < 0 || at >= size {
				return fmt.Errorf("position %d is beyond a cache of length %d", at, size)
			}
			p.offsets[i] = (i/steps*size + at) * inner
		}
		return p.scatter(c, update, "none")
	}, nil
}
