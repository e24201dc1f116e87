package metrics

import (
	"fmt"
	"math"

	"qtool/internal/ir"
	"qtool/internal/numsuite/pass"
	"qtool/internal/tensor"
)

// Accuracy scores one output as classes, along its last axis.
type Accuracy struct {
	Output string `json:"output"`
	Rows   int    `json:"rows"`
	// Agreement is how often both models pick the same class.
	Agreement Share `json:"agreement"`
	// Reference and Candidate are nil without labels.
	Reference *Scores `json:"reference"`
	Candidate *Scores `json:"candidate"`
	// Drop is the loss of top-1 accuracy. Without labels it is the disagreement, which bounds that loss.
	Drop Share `json:"drop"`

	contests []contest
}

// Scores are a model's accuracies against the labels.
type Scores struct {
	Top1 Share `json:"top1"`
	Top5 Share `json:"top5"`
}

// Share is a percentage with its 95% confidence interval.
type Share struct {
	Percent float64 `json:"percent"`
	Low     float64 `json:"low"`
	High    float64 `json:"high"`
}

const z95 = 1.959964

// wilson returns the share of hits in n trials, with Wilson's score interval.
func wilson(hits, n int) Share {
	p, trials := float64(hits)/float64(n), float64(n)
	weight := 1 + z95*z95/trials
	centre := (p + z95*z95/(2*trials)) / weight
	half := z95 * math.Sqrt(p*(1-p)/trials+z95*z95/(4*trials*trials)) / weight
	return Share{100 * p, 100 * max(centre-half, 0), 100 * min(centre+half, 1)}
}

// pairedDrop returns the difference of two accuracies from the rows on which only one model is right,
// with Agresti and Min's interval.
func pairedDrop(lost, gained, n int) Share {
	b, c, trials := float64(lost)+0.5, float64(gained)+0.5, float64(n+2)
	centre, half := (b-c)/trials, z95*math.Sqrt(b+c-(b-c)*(b-c)/trials)/trials
	return Share{100 * float64(lost-gained) / float64(n), 100 * max(centre-half, -1), 100 * min(centre+half, 1)}
}

// scorer counts right answers.
type scorer struct {
	name string
	// ref and cand are the output's positions in the two models.
	ref, cand int
	labels    [][]int64
	answers
}

type answers struct {
	rows, agreed, lost, gained int
	top1, top5                 [2]int
	contests                   []contest
}

// newScorer scores the first output that the models share and that may hold floats.
func newScorer(p *pass.Ports, labels [][]int64) (*scorer, error) {
	for i, j := range p.Outputs {
		if v := p.Ref.Outputs()[i]; j >= 0 && pass.MayBeFloat(v) {
			return &scorer{name: v.Name, ref: i, cand: j, labels: labels}, nil
		}
	}
	return nil, fmt.Errorf("accuracy needs an output of scores, and the models share none: the first is %s", firstOutput(p.Ref))
}

func firstOutput(g *ir.Graph) string { return g.Outputs()[0].Name + " " + g.Outputs()[0].Type.String() }

func (sc *scorer) measure(s *pass.Sample, outputs []*tensor.Tensor) (func(), error) {
	want, got := s.Outputs[sc.ref], outputs[sc.cand]
	if !tensor.Castable(want.Type) || !tensor.Castable(got.Type) || want.Len() != got.Len() || want.Len() == 0 {
		return nil, fmt.Errorf("output %q is %s in the reference and %s in the candidate, which cannot be scored", sc.name, want, got)
	}
	var labels []int64
	if sc.labels == nil {
		want, got = s.Unpad(want, got)
	} else {
		labels = sc.labels[s.Index]
	}
	// Pooling may leave axes of length 1 after the classes.
	classes := 1
	for axis := want.Rank() - 1; axis >= 0 && classes == 1 && (axis > 0 || want.Rank() == 1); axis-- {
		classes = want.Shape[axis]
	}
	if rows := want.Len() / classes; classes < 2 || labels != nil && rows != len(labels) {
		return nil, fmt.Errorf("output %q is %s, which is not a row of class scores for each label", sc.name, want)
	}
	var a answers
	for row, scores := 0, [2][]float32{want.Floats(), got.Floats()}; row*classes < want.Len(); row++ {
		label := int64(-1)
		if labels != nil {
			if label = labels[row]; label < 0 || label >= int64(classes) {
				return nil, fmt.Errorf("its label is %d, and output %q has classes 0 to %d", label, sc.name, classes-1)
			}
		}
		a.addRow(scores[0][row*classes:][:classes], scores[1][row*classes:][:classes], int(label))
	}
	return func() { sc.add(a) }, nil
}

func (a *answers) addRow(want, got []float32, label int) {
	if a.rows++; len(a.contests) < mostLeads {
		a.contests = append(a.contests, newContest(want, got))
	}
	if rankOf(got, argMax(want)) == 0 {
		a.agreed++
	}
	if label < 0 {
		return
	}
	ranks := [2]int{rankOf(want, label), rankOf(got, label)}
	for model, rank := range ranks {
		if rank == 0 {
			a.top1[model]++
		}
		if rank < 5 {
			a.top5[model]++
		}
	}
	if ranks[0] == 0 && ranks[1] > 0 {
		a.lost++
	} else if ranks[0] > 0 && ranks[1] == 0 {
		a.gained++
	}
}

func (a *answers) add(b answers) {
	a.rows, a.agreed, a.lost, a.gained = a.rows+b.rows, a.agreed+b.agreed, a.lost+b.lost, a.gained+b.gained
	a.contests = append(a.contests, b.contests[:min(len(b.contests), mostLeads-len(a.contests))]...)
	for model := range 2 {
		a.top1[model] += b.top1[model]
		a.top5[model] += b.top5[model]
	}
}

func argMax(scores []float32) int {
	best := 0
	for i, v := range scores {
		if v > scores[best] {
			best = i
		}
	}
	return best
}

// rankOf counts the classes that come before one. Ties, which quantized scores are full of, go to the lower
// class as in ArgMax, and a NaN comes last.
func rankOf(scores []float32, class int) int {
	own, rank := scores[class], 0
	if math.IsNaN(float64(own)) {
		return math.MaxInt
	}
	for i, v := range scores {
		if v > own || v == own && i < class {
			rank++
		}
	}
	return rank
}

func (sc *scorer) result() *Accuracy {
	if sc == nil {
		return nil
	}
	n := sc.rows
	a := &Accuracy{Output: sc.name, Rows: n, Agreement: wilson(sc.agreed, n), Drop: wilson(n-sc.agreed, n), contests: sc.contests}
	if sc.labels != nil {
		a.Reference = &Scores{wilson(sc.top1[0], n), wilson(sc.top5[0], n)}
		a.Candidate = &Scores{wilson(sc.top1[1], n), wilson(sc.top5[1], n)}
		a.Drop = pairedDrop(sc.lost, sc.gained, n)
	}
	return a
}
