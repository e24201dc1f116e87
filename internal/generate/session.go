package generate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/engine"
	"qtool/internal/ir"
	"qtool/internal/runner"
	"qtool/internal/tensor"
)

// programs are the compiled models of a Generator.
type programs struct {
	*Generator
	compiled map[*part]runner.Program
}

func (g *Generator) compile(ctx context.Context, r runner.Runner, threads int) (*programs, error) {
	p := &programs{g, map[*part]runner.Program{}}
	for _, m := range []*part{g.encoder, g.first, g.cached} {
		if m == nil || p.compiled[m] != nil {
			continue
		}
		program, err := runner.Compile(ctx, r, m.model, engine.Options{Threads: threads})
		if err != nil {
			p.close()
			return nil, fmt.Errorf("%s: %w", m.Path, err)
		}
		p.compiled[m] = program
	}
	return p, nil
}

func (p *programs) close() {
	for _, program := range p.compiled {
		program.Close()
	}
}

// session takes one text at a time through a Generator's models. One goroutine may use it at a time.
type session struct {
	*Generator
	workers map[*part]runner.Worker
	// last is the latest run of a decoder, and next what that left for the one after it.
	last, next step
	// scores are those of the token after last's.
	scores []float32
}

func (p *programs) newSession() *session {
	s := &session{Generator: p.Generator, workers: map[*part]runner.Worker{}}
	for m, program := range p.compiled {
		s.workers[m] = program.NewWorker()
	}
	return s
}

func (s *session) run(ctx context.Context, p *part, feed []*tensor.Tensor) ([]*tensor.Tensor, error) {
	results, err := s.workers[p].RunContext(ctx, feed, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", p.Path, err)
	}
	return results, nil
}

// begin starts a text from a feed of the prompted model.
func (s *session) begin(ctx context.Context, name string, feed []*tensor.Tensor) (err error) {
	s.next = step{}
	if s.encoder == nil {
		s.next.prompt, err = s.ownPrompt(name, feed)
		return err
	}
	encoded, err := s.run(ctx, s.encoder, feed)
	if err != nil {
		return err
	}
	if encoded[0].Rank() < 2 || encoded[0].Shape[0] != 1 {
		return fmt.Errorf("the encoder gives %s; %w", encoded[0], errBatch)
	}
	s.next.prompt = &prompt{name: name, given: map[string]*tensor.Tensor{}}
	for _, p := range s.decoders {
		for _, input := range p.inputs() {
			if t := s.fromEncoder(input, feed, encoded); t != nil && s.next.given[input.Name] == nil {
				s.next.given[input.Name] = t.Clone()
			}
		}
	}
	return nil
}

var errBatch = errors.New("generation takes one prompt a sample, as a batch of 1")

// fromEncoder returns nil for an input of a decoder that has nothing to do with the encoder.
func (s *session) fromEncoder(input *ir.Value, feed, encoded []*tensor.Tensor) *tensor.Tensor {
	role := dataset.RoleOf(input.Name)
	switch {
	case !dataset.IsEncoded(input) && role == dataset.UnknownRole:
		return feed[named(s.encoder.inputs(), input.Name)]
	case !dataset.IsEncoded(input):
		return nil
	case role != dataset.AttentionMask:
		return encoded[max(named(s.encoder.outputs(), input.Name), 0)]
	}
	// An encoder that shortens its input, as one of speech does, leaves its own mask too long.
	length := encoded[0].Shape[1]
	if i := s.encoder.input(dataset.AttentionMask); i >= 0 && feed[i].Len() == length {
		return feed[i]
	}
	return row(input, ones(length))
}

// ownPrompt takes the tokens of a decoder-only model's feed, without their padding.
func (g *Generator) ownPrompt(name string, feed []*tensor.Tensor) (*prompt, error) {
	p := &prompt{name: name, given: map[string]*tensor.Tensor{}}
	for i, input := range g.first.inputs() {
		switch role := dataset.RoleOf(input.Name); {
		case role == dataset.Cache && feed[i].Len() > 0:
			return nil, fmt.Errorf("input %q is not empty, and generation starts without a cache", input.Name)
		case role == dataset.Cache || role == dataset.UnknownRole:
			p.given[input.Name] = feed[i].Clone()
		}
	}
	ids := feed[g.first.input(dataset.TokenIDs)]
	if ids.Rank() > 1 && ids.Shape[0] != 1 {
		return nil, fmt.Errorf("the tokens are %s; %w", ids, errBatch)
	}
	kept := ones(ids.Len())
	if i := g.first.input(dataset.AttentionMask); i >= 0 && feed[i].Len() == ids.Len() {
		kept = tensor.Cast(feed[i], tensor.Int64).Int64s()
	}
	for i, id := range ids.Int64s() {
		if kept[i] != 0 {
			p.start = append(p.start, id)
		}
	}
	if p.start == nil {
		return nil, errors.New("has no tokens")
	}
	return p, nil
}

// restart forgets the cache.
func (s *session) restart() { s.next = step{prompt: s.next.prompt} }

// predict scores the token after tokens, which must begin with those of the call before unless restart came between.
func (s *session) predict(ctx context.Context, tokens []int64) error {
	s.last = s.next
	s.last.tokens = slices.Clone(tokens)
	p := s.first
	if s.last.done > 0 {
		p = s.cached
	}
	results, err := s.run(ctx, p, s.last.feed(p))
	if err != nil {
		return err
	}
	logits := results[p.logits()]
	if logits.Rank() != 3 || logits.Len() == 0 || !logits.Type.IsFloat() {
		return fmt.Errorf("%s gives %s as its logits, which is not [batch length vocabulary]", p.Path, logits)
	}
	s.scores = append(s.scores[:0], logits.Floats()[logits.Len()-logits.Shape[2]:]...)
	if s.cached != nil {
		s.next = step{prompt: s.last.prompt, done: len(tokens), cache: renewed(s.last.cache, p, results)}
	}
	return nil
}

// renewed returns the cache after a run. The encoder's keys and values are computed once, and later steps give
// nothing, an empty tensor or the same again for them. All those steps then share one copy.
func renewed(before map[string]*tensor.Tensor, p *part, results []*tensor.Tensor) map[string]*tensor.Tensor {
	cache := map[string]*tensor.Tensor{}
	maps.Copy(cache, before)
	for i, output := range p.outputs() {
		key, t := cacheKey(output.Name), results[i]
		if key == output.Name {
			continue
		}
		if old := cache[key]; old == nil || t.Len() > 0 && !bytes.Equal(old.Bytes, t.Bytes) {
			cache[key] = t.Clone()
		}
	}
	return cache
}
