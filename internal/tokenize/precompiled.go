package tokenize

import (
	"encoding/binary"
	"errors"
	"strings"

	"github.com/rivo/uniseg"
)

// charsMap is SentencePiece's compiled normalization: a double-array trie whose values are offsets of
// replacements, each ended by a zero byte.
type charsMap struct {
	trie         []byte
	replacements string
}

const unitBytes = 4

func newCharsMap(blob []byte) (*charsMap, error) {
	if len(blob) == 0 {
		return &charsMap{}, nil
	}
	if len(blob) < unitBytes || int64(binary.LittleEndian.Uint32(blob)) > int64(len(blob)-unitBytes) {
		return nil, errors.New("precompiled_charsmap is cut short")
	}
	end := unitBytes + int(binary.LittleEndian.Uint32(blob))
	return &charsMap{blob[unitBytes:end], string(blob[end:])}, nil
}

// unit is one cell of the trie.
type unit uint32

func (u unit) isLabelled(b byte) bool { return u&(1<<31|0xff) == unit(b) }
func (u unit) endsKey() bool          { return u&(1<<8) != 0 }
func (u unit) value() int             { return int(u &^ (1 << 31)) }
func (u unit) offset() int {
	if u&(1<<9) != 0 {
		return int(u>>10) << 8
	}
	return int(u >> 10)
}

// unit gives a cell without a label for a place outside the trie.
func (m *charsMap) unit(at int) unit {
	if at >= len(m.trie)/unitBytes {
		return 1 << 31
	}
	return unit(binary.LittleEndian.Uint32(m.trie[at*unitBytes:]))
}

// lookUp returns the replacement for the shortest key that s starts with.
func (m *charsMap) lookUp(s string) (replacement string, found bool) {
	at := m.unit(0).offset()
	for _, b := range []byte(s) {
		at ^= int(b)
		u := m.unit(at)
		if b == 0 || !u.isLabelled(b) {
			break
		}
		at ^= u.offset()
		if u.endsKey() {
			start := min(m.unit(at).value(), len(m.replacements))
			replacement, _, _ = strings.Cut(m.replacements[start:], "\x00")
			return replacement, true
		}
	}
	return "", false
}

// maxClusterBytes is the longest grapheme cluster that the tokenizers library replaces as a whole.
const maxClusterBytes = 5

// normalize follows the tokenizers library, which differs from SentencePiece: a short cluster is replaced whole
// even if only its start is a key, and any other goes a character at a time.
func (m *charsMap) normalize(s string) string {
	var out strings.Builder
	for state := -1; s != ""; {
		var cluster string
		cluster, s, _, state = uniseg.FirstGraphemeClusterInString(s, state)
		if replacement, found := m.lookUp(cluster); found && len(cluster) <= maxClusterBytes {
			out.WriteString(replacement)
			continue
		}
		for _, r := range cluster {
			if replacement, found := m.lookUp(string(r)); found {
				out.WriteString(replacement)
			} else {
				out.WriteRune(r)
			}
		}
	}
	return out.String()
}
