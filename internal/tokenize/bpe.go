package tokenize

import (
	"container/heap"
	"encoding/json"
	"fmt"
	"strings"
)

// mergeRule is two tokens, written as a list or with a space between.
type mergeRule [2]string

func (m *mergeRule) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		return json.Unmarshal(data, (*[2]string)(m))
	}
	var both string
	err := json.Unmarshal(data, &both)
	m[0], m[1], _ = strings.Cut(both, " ")
	return err
}

// merge is what a pair of tokens becomes; lower ranks go first.
type merge struct{ rank, id int32 }

type bpe struct {
	vocabulary map[string]int32
	merges     map[[2]int32]merge
	// unknown stands for a character that is not in the vocabulary. If it is negative, the character is dropped.
	unknown int32
	bytes   byteTokens
	// prefix marks every character of a word but the first, and suffix the last.
	prefix, suffix                       string
	fuseUnknown, ignoreMerges, byteLevel bool
}

func (c *modelConfig) bpe(vocabulary map[string]int32) (model, error) {
	if c.Dropout != 0 {
		return nil, unsupported("BPE option", "dropout")
	}
	b := &bpe{
		vocabulary: vocabulary, merges: make(map[[2]int32]merge, len(c.Merges)), unknown: -1, bytes: c.byteTokens(vocabulary),
		prefix: c.Prefix, suffix: c.Suffix, fuseUnknown: c.FuseUnknown, ignoreMerges: c.IgnoreMerges, byteLevel: c.ByteLevel,
	}
	if id, known := vocabulary[c.Unknown]; known && c.Unknown != "" {
		b.unknown = id
	}
	for rank, rule := range c.Merges {
		var ids [3]int32
		for i, token := range []string{rule[0], rule[1], rule[0] + strings.TrimPrefix(rule[1], c.Prefix)} {
			var known bool
			if ids[i], known = vocabulary[token]; !known {
				return nil, fmt.Errorf("merge %d needs %q, which is not in the vocabulary", rank+1, token)
			}
		}
		b.merges[[2]int32(ids[:2])] = merge{int32(rank), ids[2]}
	}
	return b.encode, nil
}

// symbol is a link in the list of a word's tokens. One that was merged away has no next.
type symbol struct {
	id             int32
	previous, next int
}

func (b *bpe) characters(word string) (symbols []symbol) {
	add := func(ids ...int32) {
		for _, id := range ids {
			symbols = append(symbols, symbol{id, len(symbols) - 1, len(symbols) + 1})
		}
	}
	afterUnknown := false
	for i, r := range word {
		character := string(r)
		if i+len(character) == len(word) {
			character += b.suffix
		}
		if i > 0 {
			character = b.prefix + character
		}
		fuse := afterUnknown && b.fuseUnknown
		afterUnknown = false
		if id, known := b.vocabulary[character]; known {
			add(id)
		} else if spelt := b.bytes.spell(character); spelt != nil {
			add(spelt...)
		} else if b.unknown >= 0 {
			afterUnknown = true
			if !fuse {
				add(b.unknown)
			}
		}
	}
	return symbols
}

// encode keeps the possible merges in a heap, so that even a very long word takes n log n steps.
func (b *bpe) encode(ids []int32, word string) []int32 {
	if b.byteLevel {
		word = printableBytes(word)
	}
	if id, known := b.vocabulary[word]; known && b.ignoreMerges {
		return append(ids, id)
	}
	symbols := b.characters(word)
	mergeAt := func(i int) (merge, bool) {
		if i < 0 || symbols[i].next < 0 || symbols[i].next == len(symbols) {
			return merge{}, false
		}
		m, ok := b.merges[[2]int32{symbols[i].id, symbols[symbols[i].next].id}]
		return m, ok
	}
	var queue candidates
	offer := func(i int) {
		if m, ok := mergeAt(i); ok {
			heap.Push(&queue, candidate{m, i})
		}
	}
	for i := range symbols {
		offer(i)
	}
	for len(queue) > 0 {
		c := queue[0]
		heap.Pop(&queue)
		if m, ok := mergeAt(c.at); !ok || m != c.merge {
			continue
		}
		left, right := &symbols[c.at], &symbols[symbols[c.at].next]
		left.id, left.next, right.next = c.id, right.next, -1
		if left.next < len(symbols) {
			symbols[left.next].previous = c.at
		}
		offer(left.previous)
		offer(c.at)
	}
	for i := 0; i < len(symbols); i = symbols[i].next {
		ids = append(ids, symbols[i].id)
	}
	return ids
}

type candidate struct {
	merge
	at int
}

// candidates is a heap by rank and then position. Its top is read before it is popped.
type candidates []candidate

func (q candidates) Len() int      { return len(q) }
func (q candidates) Swap(i, j int) { q[i], q[j] = q[j], q[i] }
func (q candidates) Less(i, j int) bool {
	return q[i].rank < q[j].rank || q[i].rank == q[j].rank && q[i].at < q[j].at
}
func (q *candidates) Push(c any) { *q = append(*q, c.(candidate)) }
func (q *candidates) Pop() any {
	*q = (*q)[:len(*q)-1]
	return nil
}
