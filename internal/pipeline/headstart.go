package pipeline

import (
	"context"

	"qtool/internal/collect"
	"qtool/internal/dataset"
	"qtool/internal/ir"
)

// headStart is the calibration that choosing has done on a few samples. Statistics merge exactly, so the same model
// with the same observers can go on from there, and still get the bytes of a separate calibrate.
type headStart struct {
	model *ir.Model
	*collect.Gathering
}

// An observer that a plan does not need costs up to a fifth of its layer's time on every sample. So a plan takes on at
// most one for every ownPerSpare of its own, and none where the head start would spare under a twentieth of the samples.
const ownPerSpare, mostSamples = 4, 20 * rangeSamples

// offerTo gives a plan the observers of the head start, if that lets its calibration go on from there and pays.
func (h *headStart) offerTo(p *Prepared) {
	if h == nil {
		return
	}
	_, lacking := union(h.Targets, p.Plan.Observed)
	spare := len(h.Targets) - len(p.Plan.Observed)
	if !lacking && spare*ownPerSpare <= len(p.Plan.Observed) && p.Model.SameAs(h.model) {
		p.Plan.Observed, p.headStart = h.Targets, h
	}
}

// startCalibrating observes the chooser's own samples as a part of all the data, and keeps the statistics for the models
// that it will build. It returns nil if the chooser has statistics already, or no calibration could go on from them.
func (c *chooser) startCalibrating(ctx context.Context, p *Prepared, all *dataset.Set) (h *headStart, err error) {
	suitable := len(all.States()) == 0 && all.Len() > c.Data.Len() && all.Len() <= mostSamples
	if !suitable || len(p.Plan.Observed) == 0 || c.rewriting.observed.stats != nil {
		return nil, nil
	}
	h = &headStart{p.Model, collect.NewGathering(p.Plan.Observed, all)}
	c.rewriting.observed, err = c.gather(ctx, p.Model, h.Gathering, c.Data)
	return h, err
}
