package tokenize

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is text that has an id of its own, such as [MASK].
type addedToken struct {
	ID         int32  `json:"id"`
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"`
	// StripLeft and StripRight swallow the white space on that side.
	StripLeft  bool `json:"lstrip"`
	StripRight bool `json:"rstrip"`
	Normalized bool `json:"normalized"`
}

// addedTokens lists tokens by their first byte.
type addedTokens [256][]addedToken

func (a *addedTokens) add(t addedToken) {
	if t.Content != "" {
		a[t.Content[0]] = append(a[t.Content[0]], t)
	}
}

// longest returns the longest token that s starts with; its Content is empty when there is none.
func (a *addedTokens) longest(s string) (best addedToken) {
	for _, t := range a[s[0]] {
		if len(t.Content) > len(best.Content) && strings.HasPrefix(s, t.Content) {
			best = t
		}
	}
	return best
}

// stretch is some text, or where that is empty, an added token.
type stretch struct {
	text string
	id   int32
}

// split returns, in order, the added tokens in s and the text between them.
func (a *addedTokens) split(s string) (all []stretch) {
	done := 0
	for i := 0; i < len(s); {
		t := a.longest(s[i:])
		start, end := i, i+len(t.Content)
		i = max(end, i+1)
		if start == end || t.SingleWord && touchesWord(s[:start], s[end:]) {
			continue
		}
		before := s[min(done, start):start]
		if t.StripLeft {
			before = strings.TrimRightFunc(before, unicode.IsSpace)
		}
		if before != "" {
			all = append(all, stretch{text: before})
		}
		all = append(all, stretch{id: t.ID})
		if done = end; t.StripRight {
			done = len(s) - len(strings.TrimLeftFunc(s[end:], unicode.IsSpace))
		}
	}
	if done < len(s) {
		all = append(all, stretch{text: s[done:]})
	}
	return all
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	first, _ := utf8.DecodeRuneInString(after)
	return isWordRune(last) || isWordRune(first)
}

func isWordRune(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc, unicode.Other_Alphabetic, unicode.Join_Control)
}
