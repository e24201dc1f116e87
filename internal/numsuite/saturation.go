package numsuite

import (
	"cmp"
	"context"
	"fmt"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/numsuite/pass"
	"qtool/internal/ops"
	"qtool/internal/qdq"
	"qtool/internal/tensor"
)

// Saturated counts the sums of two uint8 x int8 products that do not fit in 16 bits, which x86 processors
// without VNNI clamp. No other figure in a report includes their effect.
type Saturated struct {
	Count int64 `json:"count"`
	Sums  int64 `json:"sums"`
}

// saturationSamples are few, because counting is slow and the share changes little.
const saturationSamples = 4

// integerProduct is a layer that multiplies 8-bit activations by 8-bit weights.
type integerProduct struct {
	entry   *Layer
	node    *ir.Node
	weights *tensor.Tensor
	zero    int32
}

func (c *comparison) integerProducts() (products []integerProduct, inputs []*ir.Value, err error) {
	for i, l := range c.chosen {
		n := l.CandRoot
		q, dq := c.Cand.QuantizerBefore(n.Input(0)), n.Input(1).Producer()
		if q == nil || !c.Cand.IsWeighted(n) || !qdq.IsDequantize(dq) {
			continue
		}
		weights, err := c.Cand.Constant(dq.Input(0))
		if err != nil {
			return nil, nil, err
		}
		// The zero point only fills a convolution's border, so a dynamic one may as well be 0.
		products, inputs = append(products, integerProduct{&c.report.Layers[i], n, weights, q.Params().Zero}), append(inputs, q.Integers)
	}
	return products, inputs, nil
}

func (c *comparison) countSaturation(ctx context.Context) error {
	products, inputs, err := c.integerProducts()
	if err != nil || products == nil {
		return err
	}
	plan, err := engine.Compile(c.Cand.Model, engine.Options{Taps: inputs})
	if err != nil {
		return err
	}
	totals := make([]Saturated, len(products))
	err = pass.InOrder(ctx, c.data.Spread(saturationSamples), c.opts.Jobs, nil, func() pass.Measurer {
		worker := plan.NewWorker()
		return func(_ int, feed []*tensor.Tensor) (func(), error) {
			var records []func()
			var errCount error
			_, err := worker.RunContext(ctx, c.Ports.Feed(feed), func(i int, x *tensor.Tensor) {
				count, sums, err := ops.CountSaturation(products[i].node, x, products[i].weights, products[i].zero)
				errCount = cmp.Or(errCount, err)
				records = append(records, func() { totals[i] = Saturated{totals[i].Count + count, totals[i].Sums + sums} })
			})
			return pass.All(records), cmp.Or(err, errCount)
		}
	})
	anywhere := false
	for i, p := range products {
		if p.entry.Saturated = &totals[i]; totals[i].Count > 0 {
			message := fmt.Sprintf("would saturate in %.2g%% of its sums on x86 without VNNI", 100*float64(totals[i].Count)/float64(totals[i].Sums))
			p.entry.Flags, anywhere = append(p.entry.Flags, metrics.Flag{Kind: metrics.Saturation, Message: message}), true
		}
	}
	if !anywhere {
		c.report.Notes = append(c.report.Notes, "no sum would saturate on x86 without VNNI")
	}
	return err
}
