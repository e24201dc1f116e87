package metrics

import (
	"cmp"
	"fmt"
	"slices"

	"qtool/internal/text"
)

// An output under PoorSQNR is unlikely to be of use, and one over GoodSQNR is as close as 8 bits usually get.
const (
	PoorSQNR = 15.0
	GoodSQNR = 30.0
)

// The lines for decisions, in percent.
const (
	// goodAgreement is about what a classifier of a thousand classes keeps at 20 dB.
	goodAgreement = 95.0
	// poorAgreement is about what it keeps at 10 dB. Sixteen rows that all agree just rule it out.
	poorAgreement = 80.0
	// goodReading is lower, since one wrong step spoils a whole sequence.
	goodReading = 85.0
	// goodGeneration is higher, since a text goes its own way from the first token that differs. It leaves four of five
	// sentences as they were.
	goodGeneration = 99.0
	// poorGeneration is under what 4-bit weights keep of a small model's open-ended text, which is still of use.
	poorGeneration = 70.0
)

// Grade says how well a candidate stands in for its reference.
type Grade string

// The grades. A user is warned of a poor model.
const (
	Poor Grade = "Poor"
	Fair Grade = "Fair"
	Good Grade = "Good"
)

// Verdict is a grade with its reason, which is a sentence without its capital and its full stop.
type Verdict struct {
	Grade  Grade  `json:"grade"`
	Reason string `json:"reason"`
}

// Verdict is that on the predictions of a language model, and otherwise that on the worst output. It needs an output.
func (r *Result) Verdict() Verdict {
	// A language model's cache is noisy at 4 bits even when its predictions are good.
	if l := r.Language; l != nil && !slices.ContainsFunc(r.Outputs, func(o Output) bool { return o.NonFinite > 0 }) {
		return l.Verdict()
	}
	order := []Grade{Poor, Fair, Good}
	return slices.MinFunc(Deciding(r.Outputs), func(a, b Output) int {
		return cmp.Or(slices.Index(order, a.Verdict().Grade)-slices.Index(order, b.Verdict().Grade), cmp.Compare(a.Quality(), b.Quality()))
	}).Verdict()
}

// Verdict goes by the divergence, and for generated text by the agreement too.
func (l *Language) Verdict() Verdict {
	poor, good := l.Divergence > poorDivergence, l.Divergence <= goodDivergence
	reason := fmt.Sprintf("the predictions have a KL divergence of %.3g", l.Divergence)
	if g := l.Generated; g != nil {
		poor = poor || l.Agreement.High < poorGeneration
		good = good && l.Agreement.Percent >= goodGeneration
		reason += fmt.Sprintf(", %.1f%% of next tokens agree, and %s", l.Agreement.Percent, g)
	}
	return Verdict{grade(poor, good), reason}
}

func grade(poor, good bool) Grade {
	switch {
	case poor:
		return Poor
	case good:
		return Good
	}
	return Fair
}

// Verdict goes by the output's SQNR and flags, by its decisions if it makes any, and by its sound if it is a waveform.
func (o Output) Verdict() Verdict {
	sqnr := o.Quality()
	v := Verdict{grade(sqnr < PoorSQNR, sqnr >= GoodSQNR), fmt.Sprintf("output %q has an SQNR of %.1f dB", o.Name, sqnr)}
	if d := o.Decisions; d != nil {
		v.Grade = grade(d.differ() || sqnr < PoorSQNR && !d.hold(), sqnr >= GoodSQNR && d.Agreement.High >= goodAgreement)
		v.Reason += ", and " + d.String()
	}
	if o.Sound != nil {
		v = Verdict{o.Sound.grade(), fmt.Sprintf("output %q is at %s", o.Name, o.Sound)}
	}
	for _, f := range o.Flags {
		if f.Kind != SmallScale && v.Grade != Poor {
			return Verdict{Poor, fmt.Sprintf("output %q %s", o.Name, f.Message)}
		}
	}
	return v
}

// Poor reports whether the user should be warned of the output.
func (o Output) Poor() bool { return o.Verdict().Grade == Poor }

// hold reports whether enough decisions were seen to agree that a low SQNR does no harm. They must also beat a
// model that always picks one class, or agreeing shows nothing.
func (d *Decisions) hold() bool {
	telling := 100-d.Agreement.Percent < (100-d.Commonest)/2
	return telling && d.Agreement.Percent >= goodAgreement && d.Agreement.Low >= poorAgreement &&
		(d.Reading == nil || d.Reading.Percent >= goodReading)
}

// differ reports whether the decisions condemn an output whatever its SQNR: too many differ for chance, or some do
// and the scores are poor apart from their common offset.
func (d *Decisions) differ() bool {
	return d.Agreement.High < poorAgreement || d.CentredSQNR < PoorSQNR && d.Agreement.Percent < goodAgreement
}

// String returns a clause on how often the decisions agree.
func (d *Decisions) String() string {
	if d.Reading != nil {
		return fmt.Sprintf("%.1f%% of %s read the same", d.Reading.Percent, text.Count(d.Sequences, "sequence"))
	}
	return fmt.Sprintf("top-1 agrees in %.1f%% of %s", d.Agreement.Percent, text.Count(d.Rows, "row"))
}

// Settled reports whether more samples are unlikely to change whether the verdict is Poor.
func (r *Result) Settled() bool {
	// The divergence is a mean over many tokens in each sample.
	return r.Language != nil || !slices.ContainsFunc(Deciding(r.Outputs), Output.inDoubt)
}

const (
	// nearLine is the least distance in decibels from PoorSQNR that is trusted, since a few samples understate
	// how much samples differ.
	nearLine = 2.0
	// widestMargin is the most uncertainty in decibels with which an SQNR under GoodSQNR is worth stating.
	widestMargin = 2.0
	// sureAgreement takes about 35 rows that all agree, which a model of 90% gives once in forty times.
	sureAgreement = 90.0
)

func (o Output) inDoubt() bool {
	// The distance is a mean over many frames in each sample.
	if o.Sound != nil {
		return false
	}
	sqnr, d := o.Quality(), o.Decisions
	distance := max(sqnr-PoorSQNR, PoorSQNR-sqnr)
	if distance < max(o.margin, nearLine) || sqnr > PoorSQNR && sqnr < GoodSQNR && o.margin > widestMargin {
		return true
	}
	switch {
	case d == nil:
		return false
	case min(sqnr, d.CentredSQNR) >= PoorSQNR:
		return d.Agreement.Percent < poorAgreement && !d.differ()
	case d.Reading != nil && d.Reading.Low < goodReading && d.Reading.High > goodReading:
		return true
	case o.Poor():
		return d.Agreement.High >= goodAgreement
	}
	return d.Agreement.Low < sureAgreement
}
