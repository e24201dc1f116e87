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

// CarriedBy returns the set with, in each feed, the state that m has reached by then: it runs m through the chunks
// before, whether or not they are in the set. Data other than recordings is one sequence. r is nil for the engine.
// A set without states is returned as it is.
func (s *Set) CarriedBy(ctx context.Context, m *ir.Model, r runner.Runner) (*Set, error) {
	if s == nil || len(s.source.states) == 0 {
		return s, nil
	}
	m = m.Clone()
	c := &carrier{source: s.source, known: map[int][]*tensor.Tensor{}}
	outputNames := inputNames(m.Graph.Outputs())
	var outputs []int
	for _, state := range s.source.states {
		output := slices.Index(outputNames, state.Output)
		if output < 0 {
			return nil, fmt.Errorf("--state: the model has no output %q%s", state.Output, text.Suggest(state.Output, outputNames))
		}
		outputs, c.inputs = append(outputs, output), append(c.inputs, slices.Index(inputNames(s.source.inputs), state.Input))
	}
	// A set is often carried anew before it is read, so compiling waits.
	start := sync.OnceValues(func() (runner.Worker, error) {
		program, err := runner.Compile(ctx, r, m, engine.Options{})
		if err != nil {
			return nil, err
		}
		return program.NewWorker(), nil
	})
	c.step = func(feed []*tensor.Tensor) (state []*tensor.Tensor, err error) {
		worker, err := start()
		if err == nil {
			feed, err = feedFor(m.Graph.Feeds(), s.source.inputs, feed)
		}
		if err != nil {
			return nil, err
		}
		results, err := worker.RunContext(ctx, feed, nil)
		if err != nil {
			return nil, err
		}
		return readEach(c.stateInputs(), new(buffers), func(i int) (*tensor.Tensor, error) { return results[outputs[i]].Clone(), nil })
	}
	carried := *s
	carried.carrier = c
	return &carried, nil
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

// knownStateBytes bounds the states that a carrier keeps. Beyond it, going back means running chunks again.
const knownStateBytes = 256 << 20

// carrier works out the states that one model passes through.
type carrier struct {
	source *source
	// inputs holds each state's position in a feed.
	inputs []int
	// step runs the model, and returns the states for the next run.
	step func(feed []*tensor.Tensor) ([]*tensor.Tensor, error)

	mu sync.Mutex
	// known holds the states at the start of some samples. That of sample passing is there only until the next step.
	known          map[int][]*tensor.Tensor
	bytes, passing int
	buffers        buffers
}

func (c *carrier) stateInputs() []*ir.Value {
	values := make([]*ir.Value, len(c.inputs))
	for i, input := range c.inputs {
		values[i] = c.source.inputs[input]
	}
	return values
}

// carry puts a sample's states in its feed, which the source has filled with the first states.
func (c *carrier) carry(sample int, feed []*tensor.Tensor) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := 0
	if c.source.preceding != nil {
		first = sample - c.source.preceding(sample)
	}
	from := sample
	for from > first && c.known[from] == nil {
		from--
	}
	for ; from < sample; from++ {
		c.buffers.used = 0
		earlier, err := c.source.read(from, &c.buffers)
		if err != nil {
			return err
		}
		c.fill(earlier, from)
		state, err := c.step(earlier)
		if err != nil {
			return fmt.Errorf("carrying the state: %w", err)
		}
		c.remember(from+1, state)
	}
	c.fill(feed, sample)
	return nil
}

func (c *carrier) fill(feed []*tensor.Tensor, sample int) {
	for i, t := range c.known[sample] {
		feed[c.inputs[i]] = t
	}
}

func (c *carrier) remember(sample int, state []*tensor.Tensor) {
	c.known[sample] = state
	if c.bytes > knownStateBytes {
		delete(c.known, c.passing)
		c.passing = sample
		return
	}
	for _, t := range state {
		c.bytes += len(t.Bytes)
	}
}
