package cli

import (
	"math"

	"github.com/spf13/cobra"

	"qtool/internal/dataset"
	"qtool/internal/numsuite/metrics"
	"qtool/internal/text"
)

// goalFlags are the thresholds of compare and tune.
type goalFlags struct {
	minSQNR, minCosine, maxDrop, maxDistance float64
	labels                                   string
}

func (g *goalFlags) add(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Float64Var(&g.minSQNR, "min-sqnr", 0, "exit 3 unless every output has an SQNR of `DB` or more")
	flags.Float64Var(&g.minCosine, "min-cosine", 0, "exit 3 unless every output has a cosine of `X` or more")
	flags.Float64Var(&g.maxDrop, "max-accuracy-drop", 0, "exit 3 if top-1 accuracy drops by over `POINTS` percent; without labels, if that many rows change class")
	flags.Float64Var(&g.maxDistance, "max-spectral-distance", 0, "exit 3 unless every waveform is within a spectral distance of `DB`")
	flags.StringVar(&g.labels, "labels", "", "class numbers in `FILE`: .npy in the data's order, CSV by file name, or a folder with a folder for each class")
}

func (g *goalFlags) goal(cmd *cobra.Command) (metrics.Goal, error) {
	given := func(name string, value *float64) *float64 {
		if cmd.Flags().Changed(name) {
			return value
		}
		return nil
	}
	goal := metrics.Goal{MinSQNR: given("min-sqnr", &g.minSQNR), MinCosine: given("min-cosine", &g.minCosine), MaxDrop: given("max-accuracy-drop", &g.maxDrop)}
	goal.MaxDistance = given("max-spectral-distance", &g.maxDistance)
	switch {
	case !(g.maxDistance >= 0):
		return goal, usageErrorf("--max-spectral-distance must not be negative")
	case !(math.Abs(g.minSQNR) <= metrics.ExactSQNR):
		return goal, usageErrorf("--min-sqnr must be from -%g to %[1]g", metrics.ExactSQNR)
	case !(math.Abs(g.minCosine) <= 1):
		return goal, usageErrorf("--min-cosine must be from -1 to 1")
	case !(g.maxDrop >= 0 && g.maxDrop <= 100):
		return goal, usageErrorf("--max-accuracy-drop must be from 0 to 100")
	}
	return goal, nil
}

// readLabels returns nil when there are none.
func (g *goalFlags) readLabels(data *dataset.Set) ([][]int64, error) {
	if g.labels == "" {
		return nil, nil
	}
	return dataset.ReadLabels(g.labels, data)
}

// missed is the error for a goal's misses, or nil.
func missed(misses []string) error {
	if misses == nil {
		return nil
	}
	return missedErrorf("%s", text.Some(misses, 3))
}
