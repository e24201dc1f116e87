package tokenize

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

// splitter returns the words of s, none of them empty. leading says that s is the start of the whole text.
type splitter func(s string, leading bool) ([]string, error)

// chain gives each step the words of the one before.
func chain(steps ...splitter) splitter {
	return func(s string, leading bool) ([]string, error) {
		words := []string{s}
		for _, step := range steps {
			var finer []string
			for i, word := range words {
				parts, err := step(word, leading && i == 0)
				if err != nil {
					return nil, err
				}
				finer = append(finer, parts...)
			}
			words = finer
		}
		return words, nil
	}
}

// span is a stretch of text that is a delimiter or lies between two.
type span struct {
	start, end int
	delimiter  bool
}

// joins says for each behavior whether a span goes into the word of the one before it.
var joins = map[string]func(before, s span) bool{
	"Removed":            func(_, _ span) bool { return false },
	"Isolated":           func(_, _ span) bool { return false },
	"Contiguous":         func(before, s span) bool { return before.delimiter == s.delimiter },
	"MergedWithPrevious": func(before, s span) bool { return s.delimiter && !before.delimiter },
	"MergedWithNext":     func(before, s span) bool { return before.delimiter && !s.delimiter },
}

// byDelimiters splits at the matches, or if invert is set at the text between them.
func byDelimiters(find finder, behavior string, invert bool) (splitter, error) {
	join := joins[behavior]
	if join == nil {
		return nil, unsupported("behavior", behavior)
	}
	return func(s string, _ bool) (words []string, _ error) {
		matches, err := find(s)
		all, start := spans(matches, len(s), invert), 0
		for i, current := range all {
			if i+1 < len(all) && join(current, all[i+1]) {
				continue
			}
			if start < current.end && (behavior != "Removed" || !current.delimiter) {
				words = append(words, s[start:current.end])
			}
			start = current.end
		}
		return words, err
	}, nil
}

func spans(matches [][]int, length int, invert bool) (all []span) {
	done := 0
	for _, m := range matches {
		if done < m[0] {
			all = append(all, span{done, m[0], invert})
		}
		all = append(all, span{m[0], m[1], !invert})
		done = m[1]
	}
	if done < length {
		all = append(all, span{done, length, invert})
	}
	return all
}

func byLength(length int) splitter {
	return func(s string, _ bool) (words []string, _ error) {
		for word := range slices.Chunk([]rune(s), length) {
			words = append(words, string(word))
		}
		return words, nil
	}
}

// class says how a character takes part in words. Neighbours of the same class, from letters on, stay together.
type class int

const (
	dropped class = iota
	alone
	letters
	symbols
)

func byClass(classOf func(rune) class) splitter {
	return func(s string, _ bool) (words []string, _ error) {
		start, current := 0, dropped
		for i, r := range s {
			next := classOf(r)
			if next == current && next >= letters {
				continue
			}
			if current != dropped {
				words = append(words, s[start:i])
			}
			start, current = i, next
		}
		if current != dropped {
			words = append(words, s[start:])
		}
		return words, nil
	}
}

func isPunctuation(r rune) bool {
	return unicode.IsPunct(r) || r < utf8.RuneSelf && unicode.IsSymbol(r)
}

func bertClass(r rune) class {
	switch {
	case unicode.IsSpace(r):
		return dropped
	case isPunctuation(r):
		return alone
	}
	return letters
}

func wordClass(r rune) class {
	switch {
	case unicode.IsSpace(r):
		return dropped
	case isWordRune(r):
		return letters
	}
	return symbols
}
