package prepare

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/kernels"
	"qtool/internal/onnxio"
	"qtool/internal/opinfo"
	"qtool/internal/ops"
	"qtool/internal/rounding"
	"qtool/internal/tensor"
)

// walker takes all samples through the float model one segment at a time, so that neither the model's weights
// nor its Hessians are ever in memory together.
type walker struct {
	*rounder
	// float is the model as it was before any channel was rescaled.
	float   *ir.Model
	samples []*sample
	// carried holds the samples' values between two segments.
	carried *onnxio.Spill
}

type sample struct {
	name string
	// values are the inputs of the next segment.
	feed, values []*tensor.Tensor
}

func (r *rounder) walk(layers []*weightLayer) (err error) {
	if len(layers) == 0 {
		return nil
	}
	w := &walker{rounder: r, float: r.Model.Clone()}
	feeds := r.Spill.Another()
	defer func() { err = errors.Join(err, feeds.Close(), w.carried.Close()) }()
	if err := w.read(feeds); err != nil {
		return err
	}
	segments := segmentsOf(w.float.Graph, sitesOf(w.float, layers))
	step, done := r.Progress.Start("rounding with data", len(segments))
	defer done()
	for _, s := range segments {
		if err := w.roundSegment(s); err != nil {
			return err
		}
		step()
	}
	return nil
}

func (w *walker) read(spill *onnxio.Spill) error {
	return w.Data.Each(w.ctx, 1, nil, func() func(int, []*tensor.Tensor) error {
		return func(i int, feed []*tensor.Tensor) error {
			kept, err := keep(spill, feed)
			w.samples = append(w.samples, &sample{name: w.Data.Name(i), feed: kept, values: kept})
			return err
		}
	})
}

func keep(spill *onnxio.Spill, tensors []*tensor.Tensor) (kept []*tensor.Tensor, err error) {
	kept = make([]*tensor.Tensor, len(tensors))
	for i := 0; i < len(tensors) && err == nil; i++ {
		kept[i], err = spill.Keep(tensors[i].Clone())
	}
	return kept, err
}

// hessianBudget bounds the bytes of the Hessians gathered in one run, unless one alone is larger.
const hessianBudget = 256 << 20

func (w *walker) roundSegment(s *segment) error {
	probe, err := w.newProbe(s)
	if err != nil {
		return err
	}
	for sites := s.sites; len(sites) > 0; {
		count := 1
		for bytes := sites[0].bytes(); count < len(sites) && bytes+sites[count].bytes() <= hessianBudget; count++ {
			bytes += sites[count].bytes()
		}
		if err := w.gather(s, sites[:count], count == len(sites)); err != nil {
			return err
		}
		for _, site := range sites[:count] {
			factors, err := w.roundSite(site)
			if err != nil {
				return err
			}
			probe.note(site, factors)
		}
		sites = sites[count:]
	}
	defer releaseWeights(s.nodes)
	return probe.measure()
}

func releaseWeights(nodes []*ir.Node) {
	for _, n := range nodes {
		for _, v := range slices.Concat(n.Inputs(), n.Captures()) {
			if v.IsConst() {
				onnxio.Release(v.Const)
			}
		}
	}
}

func (s *site) weightShape() []int { return s.nodes[0].Input(1).Const.Shape }

// size returns the number of weights that one output has, and the number of groups.
func (s *site) size() (inputs, groups int) {
	layout := opinfo.WeightLayout(s.nodes[0], s.weightShape())
	return layout.Elements / layout.Outputs, layout.Groups
}

func (s *site) bytes() int {
	inputs, groups := s.size()
	return 4 * groups * inputs * inputs
}

// gather runs every sample through the segment and sums the Hessians of some of its sites. If advance is set,
// the samples move on to the next segment.
func (w *walker) gather(s *segment, sites []*site, advance bool) (err error) {
	opts := engine.Options{Inputs: s.inputs, Outputs: slices.Concat([]*ir.Value{}, s.holders(), s.outputs), Threads: w.Data.Threads(w.Jobs)}
	for _, site := range sites {
		inputs, groups := site.size()
		site.hessian, opts.Taps = rounding.NewHessian(inputs, groups, w.threads), append(opts.Taps, site.input())
	}
	compiled, err := engine.Compile(w.float, opts)
	if err != nil {
		return err
	}
	collectors := make([]*collector, min(w.threads, len(w.samples)))
	for i := range collectors {
		collectors[i] = &collector{walker: w, sites: sites, worker: compiled.NewWorker(), rows: make([][]float32, len(sites))}
	}
	next := w.Spill.Another()
	defer func() {
		if advance {
			w.carried, next = next, w.carried
		}
		err = errors.Join(err, next.Close())
	}()
	// Samples run side by side, but are summed in their own order.
	for first := 0; first < len(w.samples); first += len(collectors) {
		wave := collectors[:min(len(collectors), len(w.samples)-first)]
		kernels.Parallel(len(wave), len(wave), func(i, _, _ int) { wave[i].run(first + i) })
		for i, c := range wave {
			if c.err != nil {
				return c.err
			}
			for j, site := range sites {
				site.hessian.Add(c.rows[j])
			}
			if advance {
				if w.samples[first+i].values, err = keep(next, c.results[len(c.results)-len(s.outputs):]); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// collector runs one sample at a time, and copies the rows that each site's weights multiply.
type collector struct {
	*walker
	sites   []*site
	worker  *engine.Worker
	rows    [][]float32
	results []*tensor.Tensor
	err     error
}

func (c *collector) run(index int) {
	s, padding, random := c.samples[index], c.Data.NewPadding(), rand.New(rand.NewPCG(uint64(index), 0))
	padding.Find(s.feed)
	for i := range c.rows {
		c.rows[i] = c.rows[i][:0]
	}
	var tapErr error
	c.results, c.err = c.worker.RunContext(c.ctx, s.values, func(i int, x *tensor.Tensor) {
		if c.sites[i].nodes[0].Is("Conv") {
			tapErr = cmp.Or(tapErr, c.addPatches(i, x, random))
		} else {
			c.addRows(i, padding.Strip(x).Floats(), random)
		}
	})
	if c.err = cmp.Or(c.err, tapErr); c.err != nil {
		c.err = fmt.Errorf("%s: %w", s.name, c.err)
	}
	for _, t := range s.values {
		onnxio.Release(t)
	}
}

// An image has many more positions than a Hessian needs, which is leastRows, or rowsPerInput for each input.
const leastRows, rowsPerInput = 16384, 8

// choose returns the rows of one sample to use. Blocks, with so few bits, gain from all of them.
func (c *collector) choose(s *site, rows int, random *rand.Rand) []int {
	inputs, _ := s.size()
	chosen := random.Perm(rows)
	if s.layers[0].Weight.Scheme.Block == 0 {
		chosen = chosen[:min(rows, max(leastRows, rowsPerInput*inputs)/len(c.samples)+1)]
	}
	slices.Sort(chosen)
	return chosen
}

func (c *collector) addRows(i int, x []float32, random *rand.Rand) {
	inputs, _ := c.sites[i].size()
	for _, row := range c.choose(c.sites[i], len(x)/inputs, random) {
		c.rows[i] = append(c.rows[i], x[row*inputs:][:inputs]...)
	}
}

// addPatches adds what some outputs of a convolution read, in the order of quant.Matrix.
func (c *collector) addPatches(i int, x *tensor.Tensor, random *rand.Rand) error {
	s := c.sites[i]
	inputs, groups := s.size()
	window, err := ops.ConvWindow(s.nodes[0], x.Shape, s.weightShape())
	if err != nil || x.Shape[1]*window.Taps() != inputs*groups {
		return cmp.Or(err, fmt.Errorf("the input %s does not match the weight of %s", x, s.nodes[0]))
	}
	values, patch, taps := x.Floats(), make([]float32, inputs*groups), window.Taps()
	for _, at := range c.choose(s, x.Shape[0]*window.Outputs(), random) {
		window.Patch(patch, values[at/window.Outputs()*x.Shape[1]*window.Inputs():], at%window.Outputs())
		for group := range slices.Chunk(patch, inputs) {
			for tap := range taps {
				for k := tap; k < inputs; k += taps {
					c.rows[i] = append(c.rows[i], group[k])
				}
			}
		}
	}
	return nil
}
