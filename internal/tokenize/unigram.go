package tokenize

import (
	"fmt"
	"math"
	"slices"
	"unicode/utf8"

	"qtool/internal/text"
)

type unigram struct {
	vocabulary map[string]int32
	scores     []float64
	// longest is the length of the longest piece, in bytes.
	longest int
	// unknown is negative if there is no such token. Text that would need it is then dropped.
	unknown      int32
	unknownScore float64
	bytes        byteTokens
}

// unknownPenalty is how far below the least likely piece SentencePiece scores an unknown character.
const unknownPenalty = 10

func (c *modelConfig) unigram() (model, error) {
	var entries [][2]any
	if err := text.DecodeJSON(c.Vocabulary, &entries); err != nil {
		return nil, fmt.Errorf("vocab: %w", err)
	}
	u := &unigram{vocabulary: make(map[string]int32, len(entries)), unknown: -1, unknownScore: math.MaxFloat32}
	for id, entry := range entries {
		piece, isString := entry[0].(string)
		score, isNumber := entry[1].(float64)
		if !isString || !isNumber {
			return nil, fmt.Errorf("vocab: entry %d is not a piece and its score", id+1)
		}
		u.vocabulary[piece] = int32(id)
		u.scores = append(u.scores, score)
		u.longest = max(u.longest, len(piece))
		u.unknownScore = min(u.unknownScore, score-unknownPenalty)
	}
	if c.UnknownID != nil {
		u.unknown = *c.UnknownID
	}
	if int(u.unknown) >= len(entries) {
		return nil, fmt.Errorf("unk_id %d is not in the vocabulary", u.unknown)
	}
	u.bytes = c.byteTokens(u.vocabulary)
	return u.encode, nil
}

// ending is the last piece of the best way to spell a word up to some byte.
type ending struct {
	start   int
	id      int32
	total   float64
	reached bool
}

// endings is the Viterbi search. Of equal totals, the one with the longer last piece wins.
func (u *unigram) endings(word string) []ending {
	best := make([]ending, len(word)+1)
	offer := func(start, end int, id int32, score float64) {
		if total := best[start].total + score; !best[end].reached || total > best[end].total {
			best[end] = ending{start, id, total, true}
		}
	}
	for start := range word {
		_, size := utf8.DecodeRuneInString(word[start:])
		if _, known := u.vocabulary[word[start:start+size]]; !known {
			offer(start, start+size, u.unknown, u.unknownScore)
		}
		for end := start + size; end <= min(len(word), start+u.longest); end++ {
			if id, known := u.vocabulary[word[start:end]]; known {
				offer(start, end, id, u.scores[id])
			}
		}
	}
	return best
}

func (u *unigram) encode(ids []int32, word string) []int32 {
	best := u.endings(word)
	var pieces []string
	for end := len(word); end > 0; {
		start := best[end].start
		// Unknown characters in a row are one piece.
		for best[end].id == u.unknown && start > 0 && best[start].id == u.unknown {
			start = best[start].start
		}
		pieces = append(pieces, word[start:end])
		end = start
	}
	for _, piece := range slices.Backward(pieces) {
		if id, known := u.vocabulary[piece]; known {
			ids = append(ids, id)
		} else if spelt := u.bytes.spell(piece); spelt != nil {
			ids = append(ids, spelt...)
		} else if u.unknown >= 0 {
			ids = append(ids, u.unknown)
		}
	}
	return ids
}
