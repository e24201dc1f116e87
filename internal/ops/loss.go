package ops

import (
	"fmt"
	"math"
	"slices"

	"qtool/internal/tensor"
)

func init() {
	register("NegativeLogLikelihoodLoss", 12, classLoss(false))
	register("SoftmaxCrossEntropyLoss", 12, classLoss(true))
}

// classLoss builds the loss of log probabilities, or of scores from which it first computes those.
func classLoss(fromScores bool) Builder {
	return func(s *Spec) (Kernel, error) {
		reduction, ignored := s.Choice("reduction", "mean", "sum", "none"), s.Int("ignore_index", math.MinInt)
		return func(c *Call) error {
			x, labels, weights := c.In[0], c.In[1], c.Input(2)
			if x.Rank() < 2 || !slices.Equal(labels.Shape, slices.Concat(x.Shape[:1], x.Shape[2:])) || weights != nil && weights.Len() != x.Shape[1] {
				return fmt.Errorf("the labels %s or their weights do not suit the input %s", labels, x)
			}
			logs := valuesAs[float64](c, x)
			if fromScores {
				logs = logProbabilities(c, x, logs)
				storeOutput(c, 1, x.Type, logs, x.Shape...)
			}
			return likelihoodLoss(c, logs, ignored, reduction)
		}, nil
	}
}

func logProbabilities(c *Call, x *tensor.Tensor, scores []float64) []float64 {
	outer, classes, inner := x.Around(1)
	logs := Scratch[float64](c, len(scores))
	for line := range outer * inner {
		start, most, sum := line/inner*classes*inner+line%inner, math.Inf(-1), 0.0
		for k := range classes {
			most = max(most, scores[start+k*inner])
		}
		for k := range classes {
			sum += math.Exp(scores[start+k*inner] - most)
		}
		shift := most + math.Log(sum)
		for k := range classes {
			logs[start+k*inner] = scores[start+k*inner] - shift
		}
	}
	return logs
}

func likelihoodLoss(c *Call, logs []float64, ignored int, reduction string) error {
	x, labels := c.In[0], c.In[1]
	_, classes, inner := x.Around(1)
	weights, losses := slices.Repeat([]float64{1}, classes), Scratch[float64](c, labels.Len())
	if w := c.Input(2); w != nil {
		weights = valuesAs[float64](c, w)
	}
	var sum, totalWeight float64
	for i, label := range c.intsOf(labels) {
		if losses[i] = 0; label == ignored {
			continue
		}
		class, err := wrapIndex(label, classes)
		if err != nil {
			return err
		}
		losses[i] = -weights[class] * logs[(i/inner*classes+class)*inner+i%inner]
		sum, totalWeight = sum+losses[i], totalWeight+weights[class]
	}
	switch reduction {
	case "none":
		storeOutput(c, 0, x.Type, losses, labels.Shape...)
	case "sum":
		storeOutput(c, 0, x.Type, []float64{sum})
	default:
		storeOutput(c, 0, x.Type, []float64{sum / totalWeight})
	}
	return nil
}
