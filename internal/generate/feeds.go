package generate

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/export"
	"qtool/internal/onnxio"
	"qtool/internal/tensor"
)

const (
	// mostTexts are generated after an encoder, which gives some hundreds of tokens. A decoder-only model needs fewer,
	// since its prompts pass through the same layers.
	mostTexts, mostContinuations = 32, 8
	// firstTexts show how much room a text takes, and mostBytes bounds that of all of them.
	firstTexts, mostBytes = 4, 1 << 30
	// keptSteps are drawn from the steps of each text that use the cache.
	keptSteps = 4
	// mostPrompts bounds those of a decoder-only model that serve as they are.
	mostPrompts = 1024
	// mostTypical bounds the steps that stand for one text when run time is estimated.
	mostTypical = 24
)

// Feeds returns samples for each model that takes part in generation, as it will see them. The encoder's are the prompts.
func (g *Generator) Feeds(ctx context.Context, prompts *dataset.Set, opts Options) (map[export.Model]*dataset.Set, error) {
	r := &recorder{Generator: g, Options: opts}
	if err := r.record(ctx, prompts); err != nil {
		return nil, err
	}
	sets := map[export.Model]*dataset.Set{}
	if g.encoder != nil {
		sets[g.encoder.Model] = prompts
	}
	for _, p := range g.decoders {
		if sets[p.Model] = r.setFor(p); sets[p.Model].Len() == 0 {
			return nil, fmt.Errorf("%s has no samples, since every text ends with its first token", p.Path)
		}
	}
	return sets, nil
}

// recorder keeps a bounded part of the steps of generation.
type recorder struct {
	*Generator
	Options
	// openings are the first steps, and cached some of the later ones.
	openings, cached []step
	// replays take a whole text at once. Only they show what an error in a key or a value does to later tokens.
	replays []step
	// steps counts all those with a cache, and bytes the room that the kept ones take.
	steps, bytes int
}

func (r *recorder) record(ctx context.Context, prompts *dataset.Set) error {
	chosen := prompts.Spread(mostTexts)
	if r.encoder == nil {
		chosen = prompts.Spread(mostContinuations)
	}
	compiled, err := r.compile(ctx, r.Runner, chosen.Threads(r.Jobs))
	if err != nil {
		return err
	}
	defer compiled.close()
	progress, done := r.Progress.Start("generating", chosen.Len())
	defer done()
	first := chosen.Spread(firstTexts)
	if err := r.generate(ctx, compiled, first, progress); err != nil {
		return err
	}
	if room := (mostBytes - r.bytes) / (r.bytes/firstTexts + 1); room > 0 {
		if err := r.generate(ctx, compiled, chosen.Without(first).Spread(room), progress); err != nil {
			return err
		}
	}
	if r.encoder != nil {
		return nil
	}
	return r.takePrompts(ctx, prompts.Spread(mostPrompts))
}

// takePrompts makes every prompt of a decoder-only model an opening, which takes no run.
func (r *recorder) takePrompts(ctx context.Context, prompts *dataset.Set) error {
	r.openings = nil
	take := func(i int, feed []*tensor.Tensor) error {
		p, err := r.ownPrompt(prompts.Name(i), feed)
		if err == nil {
			r.openings = append(r.openings, step{prompt: p, tokens: p.start})
		}
		return err
	}
	return prompts.Each(ctx, 1, nil, func() func(int, []*tensor.Tensor) error { return take })
}

// draw is what is kept of one text.
type draw struct {
	opening, replay step
	cached          []step
	steps           int
	random          *rand.Rand
}

// see keeps each step with the same chance, though their number is not known yet.
func (d *draw) see(s step) {
	d.replay = step{prompt: s.prompt, tokens: s.tokens}
	if s.done == 0 {
		d.opening = s
		return
	}
	d.steps++
	if len(d.cached) < keptSteps {
		d.cached = append(d.cached, s)
	} else if i := d.random.IntN(d.steps); i < keptSteps {
		d.cached[i] = s
	}
}

func (r *recorder) generate(ctx context.Context, compiled *programs, prompts *dataset.Set, progress func()) error {
	return prompts.EachInOrder(ctx, r.Jobs, progress, func() dataset.Worker {
		s := compiled.newSession()
		var d draw
		var size int
		run := func(i int, feed []*tensor.Tensor) (err error) {
			row, _ := prompts.Rows(i)
			d = draw{random: rand.New(rand.NewPCG(uint64(row), 0))}
			if err := decode(ctx, prompts.Name(i), feed, func() { d.see(s.last) }, s); err != nil {
				return err
			}
			size, err = d.setAside(r.Spill)
			return err
		}
		commit := func() {
			r.openings = append(r.openings, d.opening)
			r.replays = append(r.replays, d.replay)
			r.cached = append(r.cached, d.cached...)
			r.steps += d.steps
			r.bytes += size
		}
		return dataset.Worker{Run: run, Commit: commit}
	})
}

// setAside moves the tensors of a text to spill, each once, and returns their size.
func (d *draw) setAside(spill *onnxio.Spill) (size int, err error) {
	holders := []map[string]*tensor.Tensor{d.opening.given}
	for _, s := range d.cached {
		holders = append(holders, s.cache)
	}
	moved := map[*tensor.Tensor]*tensor.Tensor{}
	for _, holder := range holders {
		for name, t := range maps.Clone(holder) {
			if moved[t] == nil {
				size += len(t.Bytes)
				if moved[t], err = spill.Keep(t); err != nil {
					return 0, err
				}
			}
			holder[name] = moved[t]
		}
	}
	return size, nil
}

// setFor returns the steps that a decoder takes, one kind after another, so that any even spread has some of each.
func (r *recorder) setFor(p *part) *dataset.Set {
	var steps []step
	var typical []int
	if p.Role != export.DecoderWithPast {
		steps = slices.Concat(r.replays, r.openings)
	}
	if p.takes(dataset.Cache) {
		typical = r.typical(len(steps))
		steps = append(steps, r.cached...)
	}
	names := make([]string, len(steps))
	for i, s := range steps {
		names[i] = fmt.Sprintf("%s, at token %d", s.name, len(s.tokens))
	}
	return dataset.Computed(names, typical, func(i int) ([]*tensor.Tensor, error) { return steps[i].feed(p), nil })
}

// typical lists one opening and as many steps with a cache as a text has, given the place of the first of those.
// A decoder that takes only one kind needs no list.
func (r *recorder) typical(firstCached int) []int {
	if firstCached == 0 || r.steps == 0 {
		return nil
	}
	typical := []int{len(r.replays) + len(r.openings)/2}
	count := min(r.steps/len(r.replays), mostTypical)
	for i := range count {
		typical = append(typical, firstCached+i*len(r.cached)/count)
	}
	return typical
}
