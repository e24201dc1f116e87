package prepare

import (
	"slices"

	"qtool/internal/infer"
	"qtool/internal/rewrite"
)

// respellings are the rewrites by which a backend avoids what its target gets wrong. No recipe turns them off.
var respellings = map[string]func(*rewrite.Context) error{
	"matmul-as-gemm":        rewrite.MatMulAsGemm,
	"shift-clips":           rewrite.ShiftClips,
	"pad-pools":             rewrite.PadPools,
	"pad-overhanging-pools": rewrite.PadOverhangingPools,
	"pad-as-gather":         rewrite.PadAsGather,
	"resize-as-gather":      rewrite.ResizeAsGather,
}

func respells(o Options) bool {
	return calibrates(o) && slices.ContainsFunc(o.Backend.Rewrites, func(name string) bool { return respellings[name] != nil })
}

func (p *preparer) respell() error {
	infer.Types(p.Model)
	for _, name := range p.Backend.Rewrites {
		if run := respellings[name]; run != nil {
			if err := run(p.Context); err != nil {
				return err
			}
		}
	}
	return nil
}
