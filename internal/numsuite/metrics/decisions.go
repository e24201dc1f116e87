package metrics

import (
	"maps"
	"math"
	"slices"

	"qtool/internal/kernels"
	"qtool/internal/tensor"
)

// Decisions compare the classes that two models pick from an output of scores along its last axis.
type Decisions struct {
	// Agreement is how often both pick the same class, over Rows rows or steps.
	Rows      int   `json:"rows"`
	Agreement Share `json:"agreement"`
	// Commonest is the percentage of rows in which the reference picks its commonest class: the agreement of a
	// model that always picks that one.
	Commonest float64 `json:"commonest_class_percent"`
	// CentredSQNR leaves out each row's mean, which decides nothing.
	CentredSQNR float64 `json:"centred_sqnr_db"`
	// Reading is how often both read the same from a whole sequence of steps, once repeats are merged and blanks
	// dropped. It is nil unless the output is like that of a CTC reader.
	Sequences int    `json:"sequences"`
	Reading   *Share `json:"sequence_agreement"`
}

// decisionTally counts decisions, in one sample or in all.
type decisionTally struct {
	rows, agreed int
	// picked counts the reference's decisions by class.
	picked  map[int]int
	classes int
	centred kernels.Differences
	// readAlike counts the sequences that read the same if the blank is the first class, and if it is the last.
	sequences int
	readAlike [2]int
}

// decide compares two tensors of one shape. One of rank 3 holds sequences.
func decide(want, got *tensor.Tensor) (t decisionTally) {
	if want.Rank() == 0 || want.Len() == 0 || want.Shape[want.Rank()-1] < 2 {
		return t
	}
	t.classes, t.picked = want.Shape[want.Rank()-1], map[int]int{}
	var picks [2][]int
	centred := [2][]float32{make([]float32, t.classes), make([]float32, t.classes)}
	scores := [2][]float32{want.Floats(), got.Floats()}
	for row := range want.Len() / t.classes {
		for model := range scores {
			values := scores[model][row*t.classes:][:t.classes]
			picks[model] = append(picks[model], argMax(values))
			centre(centred[model], values)
		}
		t.centred.Compare(centred[0], centred[1])
		t.rows++
		t.picked[picks[0][row]]++
		if picks[0][row] == picks[1][row] {
			t.agreed++
		}
	}
	if want.Rank() == 3 {
		t.read(picks, want.Shape)
	}
	return t
}

// centre leaves a row that has masked scores as it is.
func centre(dst, row []float32) {
	mean := kernels.Sum(row) / float32(len(row))
	if !(math.Abs(float64(mean)) < 1e20) {
		mean = 0
	}
	kernels.Affine(dst, row, 1, -mean)
}

func (t *decisionTally) read(picks [2][]int, shape []int) {
	// A lone sequence may have its steps on either axis.
	steps := shape[1]
	if steps == 1 {
		steps = shape[0]
	}
	for first := 0; steps > 1 && first < len(picks[0]); first += steps {
		t.sequences++
		for i, blank := range [2]int{0, t.classes - 1} {
			if slices.Equal(transcribe(picks[0][first:first+steps], blank), transcribe(picks[1][first:first+steps], blank)) {
				t.readAlike[i]++
			}
		}
	}
}

// transcribe merges repeats and then drops blanks.
func transcribe(steps []int, blank int) []int {
	return slices.DeleteFunc(slices.Compact(slices.Clone(steps)), func(class int) bool { return class == blank })
}

func (t *decisionTally) add(sample decisionTally) {
	if t.picked == nil {
		t.picked = map[int]int{}
	}
	for class, count := range sample.picked {
		t.picked[class] += count
	}
	t.classes = max(t.classes, sample.classes)
	t.rows += sample.rows
	t.agreed += sample.agreed
	t.centred.Add(sample.centred)
	t.sequences += sample.sequences
	t.readAlike[0] += sample.readAlike[0]
	t.readAlike[1] += sample.readAlike[1]
}

// leastBlanks is the share of steps from which the first or the last class is taken for a blank. A CTC reader
// gives it at most steps, and no symbol of a real alphabet comes near.
const leastBlanks = 0.25

// result is nil when nothing was decided.
func (t *decisionTally) result() *Decisions {
	if t.rows == 0 {
		return nil
	}
	commonest := slices.Max(slices.Collect(maps.Values(t.picked)))
	d := &Decisions{
		Rows: t.rows, Agreement: wilson(t.agreed, t.rows), Commonest: 100 * float64(commonest) / float64(t.rows),
		CentredSQNR: SQNR(t.centred),
	}
	// Rows of two classes, such as a detector's anchors, spell nothing.
	if t.sequences == 0 || t.classes == 2 || float64(commonest) < leastBlanks*float64(t.rows) {
		return d
	}
	for i, blank := range [2]int{0, t.classes - 1} {
		if t.picked[blank] == commonest {
			d.Sequences, d.Reading = t.sequences, new(wilson(t.readAlike[i], t.sequences))
		}
	}
	return d
}
