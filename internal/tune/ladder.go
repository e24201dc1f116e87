package tune

import (
	"context"
	"slices"

	"qtool/internal/numsuite/metrics"
	"qtool/internal/recipe"
)

// Lift takes one layer out of 8 bits.
type Lift struct {
	Name string `json:"name"`
	Op   string `json:"op"`
	// To is "16 bits" or "float".
	To string `json:"to"`
	// Cost is the layer's share of the model: the mean of its shares of the arithmetic and of the weights.
	Cost float64 `json:"cost"`

	// narrow is set when the layer has static activations of under 16 bits.
	weighted, narrow bool
}

const (
	toWide  = "16 bits"
	toFloat = "float"
)

func (l Lift) rule() recipe.Rule {
	if l.To == toFloat {
		return recipe.Rule{Name: l.Name, Settings: recipe.Settings{Float: new(true)}}
	}
	return recipe.Rule{Name: l.Name, Settings: recipe.Settings{Activations: recipe.IntegerChoice{Bits: 16}}}
}

// A rung is a set of lifts that pay only together.
type rung []Lift

// ladder lists the rungs from the best trial, in the order in which to take them.
func (t *tuner) ladder(ctx context.Context) ([]rung, error) {
	r, err := withRecipe(t.trials, t.best.Recipe).Prepare(ctx)
	if err != nil {
		return nil, err
	}
	layers := t.best.Summary.Layers
	lifts, err := t.costs(ctx, r.Model, layers)
	if err != nil {
		return nil, err
	}
	w := newWiring(r.Model, layers)
	sources := w.sources(layers)
	if err := t.measure(ctx, w, sources); err != nil {
		return nil, err
	}
	rungs := climb(sources, lifts, t.MaxLifted)
	if !t.Backend.ComputesWide() {
		return rungs, nil
	}
	return append(widened(rungs), rungs...), nil
}

// widened returns rungs that go to 16 bits instead of float.
func widened(rungs []rung) (wide []rung) {
	for _, r := range rungs {
		r = slices.DeleteFunc(slices.Clone(r), func(l Lift) bool { return !l.narrow })
		for i := range r {
			r[i].To = toWide
		}
		if len(r) > 0 {
			wide = append(wide, r)
		}
	}
	return wide
}

// climber picks lifts to float, taking the sources' errors to add up.
type climber struct {
	// open are the lifts that have not been taken.
	open    map[string]Lift
	touches map[string][]*source
	// allowance is the cost that may still be lifted, and weighted the number of layers with weights that may.
	allowance float64
	weighted  int
	// overhead is for the conversions at a lift's edges, however small its layer.
	overhead float64
}

// climb takes, again and again, the lifts that a source needs, by the most error removed per unit of cost. It uses
// up lifts. One layer with weights always stays quantized.
func climb(sources []source, lifts map[string]Lift, allowance float64) (rungs []rung) {
	c := climber{lifts, map[string][]*source{}, allowance, -1, 0.5 / float64(len(lifts))}
	for _, l := range lifts {
		if l.weighted {
			c.weighted++
		}
	}
	for i, s := range sources {
		for _, name := range s.needs {
			c.touches[name] = append(c.touches[name], &sources[i])
		}
	}
	for {
		var best rung
		var most float64
		for _, s := range sources {
			r := c.rungFor(s)
			if worth := c.worth(r); worth > most {
				best, most = r, worth
			}
		}
		if best == nil {
			return rungs
		}
		cost, weighted := best.price()
		rungs, c.allowance, c.weighted = append(rungs, best), c.allowance-cost, c.weighted-weighted
		for _, l := range best {
			delete(c.open, l.Name)
		}
	}
}

func (r rung) price() (cost float64, weighted int) {
	for _, l := range r {
		if cost += l.Cost; l.weighted {
			weighted++
		}
	}
	return cost, weighted
}

func (c *climber) rungFor(s source) (r rung) {
	for _, name := range s.needs {
		if l, open := c.open[name]; open {
			l.To = toFloat
			r = append(r, l)
		}
	}
	return r
}

// worth is the error that a rung removes per unit of cost, or 0 if it cannot be taken.
func (c *climber) worth(r rung) float64 {
	cost, weighted := r.price()
	if r == nil || cost > c.allowance || weighted > max(c.weighted, 0) {
		return 0
	}
	var gone []*source
	var removed float64
	for _, l := range r {
		for _, s := range c.touches[l.Name] {
			stays := slices.ContainsFunc(c.rungFor(*s), func(needed Lift) bool { return !slices.Contains(r, needed) })
			if !stays && !slices.Contains(gone, s) {
				gone, removed = append(gone, s), removed+metrics.NoiseShare(s.sqnr)
			}
		}
	}
	return removed / (cost + c.overhead*float64(len(r)))
}
