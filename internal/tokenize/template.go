package tokenize

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
)

// template lays out texts and special tokens.
type template []slot

// slot holds special tokens, or else the text with the given index.
type slot struct {
	specials []int32
	text     int
	typeID   int32
}

func (t template) specials() (n int) {
	for _, s := range t {
		n += len(s.specials)
	}
	return n
}

func (t template) fill(texts [2][]int32) (e Encoding) {
	for _, s := range t {
		ids := s.specials
		if ids == nil {
			ids = texts[s.text]
		}
		for _, id := range ids {
			e.IDs, e.Types = append(e.IDs, id), append(e.Types, s.typeID)
		}
	}
	return e
}

type postProcessor struct {
	Type  string           `json:"type"`
	Steps []*postProcessor `json:"processors"`

	Single  []templatePiece                  `json:"single"`
	Pair    []templatePiece                  `json:"pair"`
	Special map[string]struct{ IDs []int32 } `json:"special_tokens"`

	Start     namedID `json:"cls"`
	Separator namedID `json:"sep"`
}

type templatePiece struct {
	SpecialToken, Sequence *struct {
		ID     string
		TypeID int32 `json:"type_id"`
	}
	// A file of version 2.0 has these instead.
	IDs    []int32 `json:"ids"`
	Text   string  `json:"seq"`
	TypeID int32   `json:"type_id"`
}

// namedID is written as a list of a token and its id.
type namedID int32

func (n *namedID) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[2]any{new(string), (*int32)(n)})
}

func (p *postProcessor) build() (single, pair template, err error) {
	first, second := slot{}, slot{text: 1, typeID: 1}
	if p == nil || p.Type == "ByteLevel" {
		return template{first}, template{first, second}, nil
	}
	start, separator := slot{specials: []int32{int32(p.Start)}}, slot{specials: []int32{int32(p.Separator)}}
	switch p.Type {
	case "BertProcessing":
		return template{start, first, separator}, template{start, first, separator, second, {specials: separator.specials, typeID: 1}}, nil
	case "RobertaProcessing":
		return template{start, first, separator}, template{start, first, separator, separator, {text: 1}, separator}, nil
	case "TemplateProcessing":
		if single, err = p.template(p.Single); err == nil {
			pair, err = p.template(p.Pair)
		}
		return single, pair, err
	case "Sequence":
		return p.sequence()
	}
	return nil, nil, unsupported("post-processor", p.Type)
}

// sequence allows one step beside ByteLevel, which changes only offsets.
func (p *postProcessor) sequence() (single, pair template, err error) {
	var only *postProcessor
	for _, step := range p.Steps {
		if step == nil || step.Type == "ByteLevel" {
			continue
		}
		if only != nil {
			return nil, nil, unsupported("post-processor", "Sequence of several templates")
		}
		only = step
	}
	return only.build()
}

func (p *postProcessor) template(pieces []templatePiece) (t template, err error) {
	var seen [2]bool
	for _, piece := range pieces {
		if token := piece.SpecialToken; token != nil {
			piece.IDs, piece.TypeID = p.Special[token.ID].IDs, token.TypeID
			if len(piece.IDs) == 0 {
				return nil, fmt.Errorf("the template's token %q has no id", token.ID)
			}
		}
		if piece.Sequence != nil {
			piece.Text, piece.TypeID = piece.Sequence.ID, piece.Sequence.TypeID
		}
		if len(piece.IDs) > 0 {
			t = append(t, slot{specials: piece.IDs, typeID: piece.TypeID})
			continue
		}
		index := slices.Index([]string{"A", "B"}, piece.Text)
		if index < 0 || seen[index] {
			return nil, errors.New("a template must be made of special tokens and of each text once")
		}
		t, seen[index] = append(t, slot{text: index, typeID: piece.TypeID}), true
	}
	return t, nil
}
