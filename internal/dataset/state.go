package dataset

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/runner"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

// State names an output of a recurrent model, and the input that takes it in the next run.
type State struct{ Output, Input string }

// withFirstStates adds zeros for each state whose first value the constants do not give.
func withFirstStates(constants map[string]string, states []State, inputs []string) (map[string]string, error) {
	all := map[string]string{}
	for _, state := range states {
		if !slices.Contains(inputs, state.Input) {
			return nil, fmt.Errorf("--state: the model has no input %q%s", state.Input, text.Suggest(state.Input, inputs))
		}
		all[state.Input] = "0"
	}
	maps.Copy(all, constants)
	return all, nil
}

// States lists what the set's samples carry from one to the next.
func (s *Set) States() []State { return s.source.states }

// CarriedBy returns the set with, in each feed, the state that m has reached by then. r is nil for the engine.
func (s *Set) CarriedBy(ctx context.Context, m *ir.Model, r runner.Runner) (*Set, error) {
	carrier, err := s.NewCarrier(ctx, m, r)
	if carrier == nil {
		return s, err
	}
	carried := *s
	carried.carrier = carrier
	return &carried, nil
}

// knownStateBytes bounds the states that a Carrier keeps. Beyond it, going back means running chunks again.
// Only tests change it.
var knownStateBytes = 256 << 20

// Carrier works out the states that one model passes through, by running it on the chunks before a sample, whether or
// not they are in the set. Data other than recordings is one sequence. A nil Carrier changes no feed.
type Carrier struct {
	source *source
	model  *ir.Graph
	// inputs and outputs hold each state's position in a feed, and among the model's outputs.
	inputs, outputs []int
	run             func(feed []*tensor.Tensor) ([]*tensor.Tensor, error)

	mu sync.Mutex
	// known holds the states at the start of some samples. That of sample passing is there only until the next step.
	known          map[int][]*tensor.Tensor
	bytes, passing int
	buffers        buffers
}

// NewCarrier returns nil if the data has no states. r is nil for the engine.
func (s *Set) NewCarrier(ctx context.Context, m *ir.Model, r runner.Runner) (*Carrier, error) {
	if len(s.source.states) == 0 {
		return nil, nil
	}
	m = m.Clone()
	c := &Carrier{source: s.source, model: m.Graph, known: map[int][]*tensor.Tensor{}}
	outputs := inputNames(m.Graph.Outputs())
	for _, state := range s.source.states {
		if !slices.Contains(outputs, state.Output) {
			return nil, fmt.Errorf("--state: the model has no output %q%s", state.Output, text.Suggest(state.Output, outputs))
		}
		c.inputs = append(c.inputs, slices.Index(inputNames(s.source.inputs), state.Input))
		c.outputs = append(c.outputs, slices.Index(outputs, state.Output))
	}
	// A set is often carried anew before it is read, so compiling waits.
	var worker runner.Worker
	c.run = func(feed []*tensor.Tensor) ([]*tensor.Tensor, error) {
		if worker == nil {
			program, err := runner.Compile(ctx, r, m, engine.Options{})
			if err != nil {
				return nil, err
			}
			worker = program.NewWorker()
		}
		return worker.RunContext(ctx, feed, nil)
	}
	return c, nil
}

// Carry returns the feed of sample i of a set, with the model's states. It may be called from many goroutines.
func (c *Carrier) Carry(s *Set, i int, feed []*tensor.Tensor) ([]*tensor.Tensor, error) {
	if c == nil {
		return feed, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	sample, first := s.pick(i), 0
	if c.source.preceding != nil {
		first = sample - c.source.preceding(sample)
	}
	from := sample
	for from > first && c.known[from] == nil {
		from--
	}
	for ; from < sample; from++ {
		if err := c.step(from); err != nil {
			return nil, fmt.Errorf("carrying the state: %w", err)
		}
	}
	return c.withStates(feed, sample), nil
}

// withStates leaves a first sample the states that the source gave it.
func (c *Carrier) withStates(feed []*tensor.Tensor, sample int) []*tensor.Tensor {
	feed = slices.Clone(feed)
	for i, t := range c.known[sample] {
		feed[c.inputs[i]] = t
	}
	return feed
}

// step runs the model on a sample whose states are known, to learn those of the next.
func (c *Carrier) step(sample int) error {
	c.buffers.used = 0
	feed, err := c.source.read(sample, &c.buffers)
	if err == nil {
		feed, err = feedFor(c.model.Feeds(), c.source.inputs, c.withStates(feed, sample))
	}
	if err != nil {
		return err
	}
	results, err := c.run(feed)
	if err != nil {
		return err
	}
	states := make([]*tensor.Tensor, len(c.outputs))
	for i, output := range c.outputs {
		if states[i], err = conform(results[output].Clone(), c.source.inputs[c.inputs[i]], new(buffers)); err != nil {
			return fmt.Errorf("output %q: %w", c.source.states[i].Output, err)
		}
		c.bytes += len(states[i].Bytes)
	}
	if c.bytes > knownStateBytes {
		delete(c.known, c.passing)
		c.passing = sample + 1
	}
	c.known[sample+1] = states
	return nil
}

// feedFor turns a feed for some inputs into one for others of the same names.
func feedFor(wanted, inputs []*ir.Value, feed []*tensor.Tensor) ([]*tensor.Tensor, error) {
	return readEach(wanted, new(buffers), func(i int) (*tensor.Tensor, error) {
		from := slices.IndexFunc(inputs, func(v *ir.Value) bool { return v.Name == wanted[i].Name })
		if from < 0 {
			return nil, fmt.Errorf("the data has no input %q", wanted[i].Name)
		}
		return feed[from], nil
	})
}
