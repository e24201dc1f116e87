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
	"qtool/internal/plan"
	"qtool/internal/prepare/place"
	"qtool/internal/recipe"
	"qtool/internal/rewrite"
	"qtool/internal/tensor"
)

// Memo spares Plan the weights that it has rounded before.
type Memo = gptq.Memo

// rounding is what the passes that round weights hand to one another. AWQ and the budget's measurement work from
// GPTQ's walk over the data, so their passes only join it.
type rounding struct {
	// weights own their codes, and chosen are those of them that GPTQ rounds.
	weights, chosen []*tie.Weight
	walk            gptq.Options
	meter           *budget.Meter
	ladder          budget.Ladder
}

func (p *preparer) tieWeights() error {
	p.Context = rewrite.NewContext(p.Model)
	p.Keep = p.selector.Kept
	p.weights = tie.Weights(p.Model, p.plan)
	unreachable := engine.Unreachable(p.Model)
	p.chosen = slices.DeleteFunc(gptq.Choose(p.plan, p.weights, p.Data != nil), func(w *tie.Weight) bool { return unreachable[w.Use.Node] != nil })
	p.walk = gptq.Options{Jobs: p.Jobs, Spill: p.Spill, Progress: p.Progress, Memo: p.Memo}
	return nil
}

func (p *preparer) joinAWQ() error {
	// Scaling renames values, and observers go by name.
	if len(p.plan.Observed) == 0 {
		p.walk.Rescale = awq.Scaler{Context: p.Context, Weights: p.weights, Spill: p.Spill}.Rescale
	}
	return nil
}

func (p *preparer) joinMeter() error {
	if p.Data == nil {
		return errors.New("a budget of bits per weight needs --data, to find the layers that gain most")
	}
	if !slices.ContainsFunc(p.chosen, (*tie.Weight).InBlocks) {
		return errors.New("a budget of bits per weight needs weights in blocks with gptq rounding, as in the recipe int4-weights")
	}
	p.meter = budget.NewMeter(p.Jobs)
	p.walk.Watcher = p.meter
	return p.findLadder()
}

func (p *preparer) roundWithGPTQ() error { return gptq.Round(p.ctx, p.Model, p.chosen, p.Data, p.walk) }

// findLadder plans the model as it would be if the recipe's default were 4 bits, or 8.
func (p *preparer) findLadder() error {
	asked := p.Recipe.Default.Weights
	wider := []recipe.WeightChoice{{IntegerChoice: recipe.IntegerChoice{Bits: 8}}}
	if asked.Type.IsFloat() {
		wider = []recipe.WeightChoice{{IntegerChoice: recipe.IntegerChoice{Type: tensor.Float8E4M3FN}, Scales: tensor.Float8E8M0}}
	} else if max(asked.Bits, asked.Type.Bits()) == 2 {
		wider = slices.Insert(wider, 0, recipe.WeightChoice{IntegerChoice: recipe.IntegerChoice{Bits: 4}})
	}
	var plans []*plan.Plan
	for _, choice := range wider {
		wanted := *p.Recipe
		wanted.Default = wanted.Default.With(recipe.Settings{Weights: choice})
		wide, err := place.Plan(p.Model, p.Backend, &wanted)
		if err != nil {
			return fmt.Errorf("a budget of bits per weight needs %d-bit weights: %w", max(choice.Bits, choice.Type.Bits()), err)
		}
		plans = append(plans, wide)
	}
	p.ladder = budget.NewLadder(plans...)
	p.ladder.AskWider(p.chosen)
	return nil
}

func (p *preparer) spendBudget() error {
	budget.Spend(p.plan, p.ladder, p.weights, p.meter.Damage, p.Recipe.BitsPerWeight)
	return nil
}
