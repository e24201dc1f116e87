package tokenize

import (
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

type normalizer struct {
	Type  string        `json:"type"`
	Steps []*normalizer `json:"normalizers"`

	CleanText    bool  `json:"clean_text"`
	SpaceChinese bool  `json:"handle_chinese_chars"`
	StripAccents *bool `json:"strip_accents"`
	Lowercase    bool  `json:"lowercase"`
}

var plainNormalizers = map[string]func(string) string{
	"NFC": norm.NFC.String, "NFD": norm.NFD.String, "NFKC": norm.NFKC.String, "NFKD": norm.NFKD.String,
	"Lowercase": lowercase, "StripAccents": func(s string) string { return without(s, unicode.M) },
}

func (n *normalizer) build() (func(string) string, error) {
	var steps []func(string) string
	switch {
	case n == nil:
	case n.Type == "BertNormalizer":
		steps = n.bertSteps()
	case n.Type == "Sequence":
		for _, inner := range n.Steps {
			step, err := inner.build()
			if err != nil {
				return nil, err
			}
			steps = append(steps, step)
		}
	case plainNormalizers[n.Type] != nil:
		return plainNormalizers[n.Type], nil
	default:
		return nil, unsupported("normalizer", n.Type)
	}
	return func(s string) string {
		for _, step := range steps {
			s = step(s)
		}
		return s
	}, nil
}

func (n *normalizer) bertSteps() (steps []func(string) string) {
	if n.CleanText {
		steps = append(steps, cleanText)
	}
	if n.SpaceChinese {
		steps = append(steps, spaceIdeographs)
	}
	if n.StripAccents == nil && n.Lowercase || n.StripAccents != nil && *n.StripAccents {
		steps = append(steps, func(s string) string { return without(norm.NFD.String(s), unicode.Mn) })
	}
	if n.Lowercase {
		steps = append(steps, lowercase)
	}
	return steps
}

func cleanText(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\t' || r == '\n' || r == '\r':
			return ' '
		case r == unicode.ReplacementChar || unicode.In(r, unicode.Cc, unicode.Cf, unicode.Co):
			return -1
		case unicode.IsSpace(r):
			return ' '
		}
		return r
	}, s)
}

// ideographs are the blocks whose characters BERT takes as words by themselves.
var ideographs = &unicode.RangeTable{
	R16: []unicode.Range16{{Lo: 0x3400, Hi: 0x4dbf, Stride: 1}, {Lo: 0x4e00, Hi: 0x9fff, Stride: 1}, {Lo: 0xf900, Hi: 0xfaff, Stride: 1}},
	R32: []unicode.Range32{
		{Lo: 0x20000, Hi: 0x2a6df, Stride: 1}, {Lo: 0x2a700, Hi: 0x2b81f, Stride: 1},
		{Lo: 0x2b920, Hi: 0x2ceaf, Stride: 1}, {Lo: 0x2f800, Hi: 0x2fa1f, Stride: 1},
	},
}

func spaceIdeographs(s string) string {
	var b strings.Builder
	for _, r := range s {
		if unicode.Is(ideographs, r) {
			b.WriteString(" " + string(r) + " ")
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func without(s string, class *unicode.RangeTable) string {
	return strings.Map(func(r rune) rune {
		if unicode.Is(class, r) {
			return -1
		}
		return r
	}, s)
}

// lowercase maps each character alone. The dotted capital I is the only one that becomes two.
func lowercase(s string) string { return strings.ToLower(strings.ReplaceAll(s, "\u0130", "i\u0307")) }
