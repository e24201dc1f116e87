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

	StripLeft  bool    `json:"strip_left"`
	StripRight bool    `json:"strip_right"`
	Prepend    string  `json:"prepend"`
	Pattern    pattern `json:"pattern"`
	Content    string  `json:"content"`
	CharsMap   []byte  `json:"precompiled_charsmap"`
}

// rewriter fails only where a pattern cannot be matched.
type rewriter func(string) (string, error)

var plainNormalizers = map[string]func(string) string{
	"NFC": norm.NFC.String, "NFD": norm.NFD.String, "NFKC": norm.NFKC.String, "NFKD": norm.NFKD.String,
	"Lowercase": lowercase, "StripAccents": func(s string) string { return without(s, unicode.M) },
	"Nmt": cleanForNMT, "ByteLevel": printableBytes,
}

func (n *normalizer) build() (rewriter, error) {
	if n == nil {
		return inTurn(), nil
	}
	switch n.Type {
	case "Sequence":
		return n.sequence()
	case "BertNormalizer":
		return inTurn(n.bertSteps()...), nil
	case "Strip":
		return inTurn(n.strip), nil
	case "Prepend":
		return inTurn(n.prepend), nil
	case "Replace":
		return n.replace()
	case "Precompiled":
		m, err := newCharsMap(n.CharsMap)
		return inTurn(m.normalize), err
	}
	if plain := plainNormalizers[n.Type]; plain != nil {
		return inTurn(plain), nil
	}
	return nil, unsupported("normalizer", n.Type)
}

func inTurn(steps ...func(string) string) rewriter {
	return func(s string) (string, error) {
		for _, step := range steps {
			s = step(s)
		}
		return s, nil
	}
}

func (n *normalizer) sequence() (rewriter, error) {
	steps, err := buildEach(n.Steps, (*normalizer).build)
	return func(s string) (_ string, err error) {
		for _, step := range steps {
			if s, err = step(s); err != nil {
				return "", err
			}
		}
		return s, nil
	}, err
}

func (n *normalizer) replace() (rewriter, error) {
	find, err := n.Pattern.build()
	return func(s string) (string, error) {
		matches, err := find(s)
		var out strings.Builder
		for _, part := range spans(matches, len(s), false) {
			if part.delimiter {
				out.WriteString(n.Content)
			} else {
				out.WriteString(s[part.start:part.end])
			}
		}
		return out.String(), err
	}, err
}

func (n *normalizer) strip(s string) string {
	if n.StripLeft {
		s = strings.TrimLeftFunc(s, unicode.IsSpace)
	}
	if n.StripRight {
		s = strings.TrimRightFunc(s, unicode.IsSpace)
	}
	return s
}

func (n *normalizer) prepend(s string) string {
	if s == "" {
		return s
	}
	return n.Prepend + s
}

func cleanForNMT(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case strings.ContainsRune("\t\n\f\r\u1680\u200b\u200c\u200d\u200e\u200f\u2028\u2029\u2581\ufeff\ufffd", r):
			return ' '
		case r > 0 && r < ' ' || r == 0x7f || r == 0x8f || r == 0x9f:
			return -1
		}
		return r
	}, s)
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
