package generate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qtool/internal/dataset"
	"qtool/internal/ir"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/tensor"
)

// Judge generates a text for every prompt, and has the candidate follow it with its own encoder and its own cache.
func (g *Generator) Judge(ctx context.Context, candidate *Generator, prompts *dataset.Set, opts Options) (*metrics.Language, error) {
	sameName := func(a, b *ir.Value) bool { return a.Name == b.Name }
	if candidate == nil || !slices.EqualFunc(g.PromptInputs(), candidate.PromptInputs(), sameName) {
		return nil, errors.New("the candidate does not generate text from the same inputs as the reference")
	}
	reference, err := g.compile(ctx, opts.Runner, prompts.Threads(opts.Jobs))
	if err != nil {
		return nil, fmt.Errorf("the reference: %w", err)
	}
	defer reference.close()
	other, err := candidate.compile(ctx, opts.Runner, prompts.Threads(opts.Jobs))
	if err != nil {
		return nil, fmt.Errorf("the candidate: %w", err)
	}
	defer other.close()

	progress, done := opts.Progress.Start("comparing generated text", prompts.Len())
	defer done()
	var texts []metrics.Text
	err = prompts.EachInOrder(ctx, opts.Jobs, progress, func() dataset.Worker {
		leader, follower := reference.newSession(), other.newSession()
		var text metrics.Text
		compare := func() { text.Compare(leader.scores, follower.scores) }
		run := func(i int, feed []*tensor.Tensor) error {
			text = metrics.Text{}
			return decode(ctx, prompts.Name(i), feed, compare, leader, follower)
		}
		return dataset.Worker{Run: run, Commit: func() { texts = append(texts, text) }}
	})
	if err != nil {
		return nil, err
	}
	if texts == nil {
		return nil, errors.New("there are no prompts")
	}
	return metrics.OfTexts(g.first.outputs()[g.first.logits()].Name, texts), nil
}
