package ops

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"qtool/internal/tensor"
)

func init() { register("NonMaxSuppression", 10, buildNonMaxSuppression) }

// suppressor picks the best boxes of one class that do not overlap too much.
type suppressor struct {
	centered          bool
	limit             int64
	overlap, minScore float32
}

func buildNonMaxSuppression(s *Spec) (Kernel, error) {
	centered := s.Bool("center_point_box", false)
	return func(c *Call) error {
		boxes, scores := c.In[0], c.In[1]
		if scores.Rank() != 3 || !slices.Equal(boxes.Shape, []int{scores.Shape[0], scores.Shape[2], 4}) {
			return fmt.Errorf("the boxes %s do not suit the scores %s", boxes, scores)
		}
		limit, limitErr := scalarOr[int64](c, 2, 0)
		overlap, overlapErr := scalarOr[float32](c, 3, 0)
		minScore, scoreErr := scalarOr(c, 4, float32(math.Inf(-1)))
		if err := errors.Join(limitErr, overlapErr, scoreErr); err != nil {
			return err
		}
		pick := suppressor{centered, limit, overlap, minScore}
		classes, n := scores.Shape[1], scores.Shape[2]
		allBoxes, allScores, order := valuesAs[float32](c, boxes), valuesAs[float32](c, scores), c.ints(n)
		var rows []int64
		for i := range scores.Shape[0] * classes {
			for _, box := range pick.choose(allBoxes[i/classes*n*4:], allScores[i*n:][:n], order[:0]) {
				rows = append(rows, int64(i/classes), int64(i%classes), int64(box))
			}
		}
		copy(tensor.Data[int64](c.Output(0, tensor.Int64, len(rows)/3, 3)), rows)
		return nil
	}, nil
}

// scalarOr returns the one value of input i, or fallback when that is left out or empty.
func scalarOr[T tensor.Number](c *Call, i int, fallback T) (T, error) {
	if t := c.filledInput(i); t != nil {
		return scalarAs[T](c, t)
	}
	return fallback, nil
}

func (s suppressor) choose(boxes, scores []float32, order []int) []int {
	for i, score := range scores {
		if score > s.minScore {
			order = append(order, i)
		}
	}
	slices.SortFunc(order, func(i, j int) int { return cmp.Or(cmp.Compare(scores[j], scores[i]), i-j) })
	kept := order[:0]
	for _, i := range order {
		if int64(len(kept)) >= s.limit {
			break
		}
		if !slices.ContainsFunc(kept, func(j int) bool { return s.overlaps(boxes[4*i:], boxes[4*j:]) }) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (s suppressor) overlaps(a, b []float32) bool {
	var shared, areaA, areaB float32 = 1, 1, 1
	for axis := range 2 {
		loA, hiA := s.span(a[axis], a[axis+2])
		loB, hiB := s.span(b[axis], b[axis+2])
		shared *= max(min(hiA, hiB)-max(loA, loB), 0)
		areaA, areaB = areaA*(hiA-loA), areaB*(hiB-loB)
	}
	return shared > 0 && shared/(areaA+areaB-shared) > s.overlap
}

func (s suppressor) span(u, v float32) (lo, hi float32) {
	if s.centered {
		return u - v/2, u + v/2
	}
	return min(u, v), max(u, v)
}
