package numsuite

import (
	"slices"
	"testing"

	"qtool/internal/observe"
	"qtool/internal/qdq"
	"qtool/internal/quant"
	"qtool/internal/tensor"
)

func TestWideChannels(t *testing.T) {
	values := slices.Repeat([]float32{1}, 300)
	values[7], values[299] = 5, -40
	o := observe.NewObserver([]observe.Target{{Name: "x", ChannelAxis: new(-1)}})
	o.Observe(0, tensor.Of(values, 1, len(values)))
	o.End()
	seen := o.Stats().Tensor("x")
	c := newChannels(seen, -1, qdq.Unbounded)
	if !slices.Equal(c.Wide, []int{299, 7}) || c.Usual != 1 || c.Group != 3 || c.Hi[2] != 5 || c.Lo[99] != -40 {
		t.Errorf("got %+v", c)
	}
	if c := newChannels(seen, -1, quant.Extent{Lo: 0, Hi: 2}); c != nil {
		t.Errorf("what the model's own clamp cuts off counts: %+v", c)
	}
}
