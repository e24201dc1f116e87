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
// most one for every spareObservers of its own, and none when the head start is less than one sample in spareSamples.
const spareObservers, spareSamples = 4, 20

// offerTo gives a plan the observers of the head start, if that lets its calibration go on from there and pays.
func (h *headStart) offerTo(p *Prepared) {
	if h == nil || h.Data.Len() > spareSamples*rangeSamples {
		return
	}
	_, lacking := union(h.Targets, p.Plan.Observed)
	spare := len(h.Targets) - len(p.Plan.Observed)
	if !lacking && spare*spareObservers <= len(p.Plan.Observed) && p.Model.SameAs(h.model) {
		p.Plan.Observed, p.headStart = h.Targets, h
	}
}

// startCalibrating observes the chooser's own samples as a part of all the data, and keeps the statistics for the models
// that it will build. It returns nil if the chooser has statistics already, or the two calibrations would not be alike.
func (c *chooser) startCalibrating(ctx context.Context, p *Prepared, all *dataset.Set) (h *headStart, err error) {
	if len(p.Plan.Observed) == 0 || c.rewriting.observed.stats != nil || len(all.States()) > 0 || all.Len() == c.Data.Len() {
		return nil, nil
	}
	h = &headStart{p.Model, collect.NewGathering(p.Plan.Observed, all)}
	c.rewriting.observed, err = c.gather(ctx, p.Model, h.Gathering, c.Data)
	return h, err
}
