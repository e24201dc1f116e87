package prepare

import (
	"errors"
	"fmt"
	"slices"

	"qtool/internal/algo/awq"
	"qtool/internal/algo/budget"
	"qtool/internal/algo/gptq"
	"qtool/internal/algo/tie"
	"qtool/internal/engine"
	"qtool/internal/infer"
	"qtool/internal/ir"
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Memo spares Plan the weights that it has rounded before.
type Memo = gptq.Memo

// Journal lets a killed run of Plan go on from where it was.
type Journal = gptq.Journal

// rounding is what the passes that round weights hand to one another. AWQ and the budget work from GPTQ's walk over
// the data, so their first passes only join it.
type rounding struct {
	// weights own their codes, and chosen are those of them that GPTQ rounds.
	weights, chosen []*tie.Weight
	walk            gptq.Options
	ladder          budget.Ladder
	// vocabulary is the number of tokens that the model scores, or 0.
	vocabulary int
}

func (p *preparer) splitVocabulary() error {
	p.Context = rewrite.NewContext(p.Model)
	p.Aside, p.vocabulary = p.Spill, rewrite.Vocabulary(p.Model)
	p.Keep = func(n *ir.Node) bool {
		choice := p.selector.Choose(n)
		return p.selector.Kept(n) || choice.Mode != plan.WeightOnly || choice.Float != nil && *choice.Float
	}
	if err := rewrite.SplitVocabulary(p.Context); err != nil {
		return err
	}
	infer.Types(p.Model)
	return nil
}

func (p *preparer) tieWeights() error {
	p.Context = rewrite.NewContext(p.Model)
	p.Keep = p.selector.Kept
	p.weights = tie.Weights(p.Model, p.plan)
	unreachable := engine.Unreachable(p.Model)
	p.chosen = slices.DeleteFunc(gptq.Choose(p.plan, p.weights, p.Data != nil), func(w *tie.Weight) bool { return unreachable[w.Use.Node] != nil })
	p.walk = gptq.Options{Jobs: p.Jobs, Spill: p.Spill, Progress: p.Progress, Memo: p.Memo, Journal: p.Journal}
	return nil
}

func (p *preparer) joinAWQ() error {
	// Scaling renames values, and observers go by name.
	if len(p.plan.Observed) == 0 {
		p.walk.Rescaler = awq.Scaler{Context: p.Context, Weights: p.weights, Spill: p.Spill}
	}
	return nil
}

func (p *preparer) joinBudget() error {
	if p.Data == nil {
		return errors.New("a budget of bits per weight needs --data, to find the layers that gain most")
	}
	if !slices.ContainsFunc(p.chosen, (*tie.Weight).InBlocks) {
		return errors.New("a budget of bits per weight needs weights in blocks with gptq rounding, as in the recipe int4-weights")
	}
	return p.findLadder()
}

func (p *preparer) roundWithGPTQ() error { return gptq.Round(p.ctx, p.Model, p.chosen, p.Data, p.walk) }

// blockSizes are those that a budget chooses from. Larger ones save under a tenth of a bit.
var blockSizes = []int{16, 32, 64, 128}

// findLadder plans the model as it would be with each width from the recipe's up, and with each block size that the
// backend has for it, unless the recipe names one.
func (p *preparer) findLadder() error {
	asked := p.Recipe.Default.Weights
	widths := []recipe.WeightChoice{{}, {IntegerChoice: recipe.IntegerChoice{Bits: 8}}}
	if asked.Type.IsFloat() {
		widths[1] = recipe.WeightChoice{IntegerChoice: recipe.IntegerChoice{Type: tensor.Float8E4M3FN}, Scales: tensor.Float8E8M0}
	} else if max(asked.Bits, asked.Type.Bits()) == 2 {
		widths = slices.Insert(widths, 1, recipe.WeightChoice{IntegerChoice: recipe.IntegerChoice{Bits: 4}})
	}
	var plans []*plan.Plan
	for _, choice := range widths {
		wanted := *p.Recipe
		wanted.Default = wanted.Default.With(recipe.Settings{Weights: choice})
		usual, err := place.Plan(p.Model, p.Backend, &wanted)
		if err != nil {
			return fmt.Errorf("a budget of bits per weight needs %d-bit weights: %w", max(choice.Bits, choice.Type.Bits()), err)
		}
		plans = append(plans, usual)
		for _, size := range blockSizes {
			if wanted.Default.Weights.BlockSize = size; asked.BlockSize != 0 {
				break
			}
			if other, err := place.Plan(p.Model, p.Backend, &wanted); err == nil {
				plans = append(plans, other)
			}
		}
	}
	p.ladder = budget.NewLadder(p.weights, plans...)
	p.ladder.AskGPTQ(p.chosen)
	return nil
}

func (p *preparer) spendBudget() error {
	damage, local, err := budget.Measure(p.ctx, p.Model, p.Data, p.ladder, p.weights, budget.Options{Jobs: p.Jobs, Spill: p.Spill, Vocabulary: p.vocabulary})
	if err != nil {
		return err
	}
	if local {
		p.plan.Warnings = append(p.plan.Warnings, "some layers have no gradient, so the budget of bits goes by each layer's own error, which is less exact than its effect on the outputs")
	}
	budget.Spend(p.plan, p.ladder, p.weights, damage, p.Recipe.BitsPerWeight)
	return nil
}
