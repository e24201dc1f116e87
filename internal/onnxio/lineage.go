package onnxio

import (
	"bytes"
	"compress/zlib"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"
	"strings"

	"qtool/internal/ir"
)

// The lineage is stored in the model's metadata as its format, a colon, and JSON packed with zlib and base64.
const (
	lineageKey    = "qtool.lineage"
	lineageFormat = "1"
)

// lineage ties a rewritten model to the user's.
type lineage struct {
	// Check is a checksum of the nodes. Another tool that edits the graph keeps the metadata, which is then void.
	Check uint32 `json:"check"`
	// Nodes holds the sources of each node, in order. A name or operator that equals the node's own is left empty.
	Nodes [][]ir.Source `json:"nodes"`
	// Origins holds the origin of each rescaled value, by name.
	Origins map[string]*ir.Origin `json:"origins,omitempty"`
}

func checksum(m *ir.Model) (sum uint32) {
	for n := range m.Nodes() {
		sum = crc32.Update(sum, crc32.IEEETable, []byte(n.Op+"\x00"+n.Name+"\x00"))
	}
	return sum
}

// swapOwn exchanges the node's own name and operator with empty strings, in either direction.
func swapOwn(n *ir.Node, sources []ir.Source) []ir.Source {
	swap := func(s, own string) string {
		switch s {
		case own:
			return ""
		case "":
			return own
		}
		return s
	}
	var out []ir.Source
	for _, s := range sources {
		out = append(out, ir.Source{Handle: s.Handle, Name: swap(s.Name, n.Name), Op: swap(s.Op, n.Op)})
	}
	return out
}

// lineageOf returns the metadata entry for m's sources and origins, if it has any.
func lineageOf(m *ir.Model) ([]ir.Entry, error) {
	l := lineage{Check: checksum(m), Origins: map[string]*ir.Origin{}}
	for n := range m.Nodes() {
		l.Nodes = append(l.Nodes, swapOwn(n, n.Sources))
	}
	for v := range m.Values() {
		if v.Origin != nil {
			l.Origins[v.Name] = v.Origin
		}
	}
	if len(l.Origins) == 0 && !slices.ContainsFunc(l.Nodes, func(s []ir.Source) bool { return s != nil }) {
		return nil, nil
	}
	var packed bytes.Buffer
	w := zlib.NewWriter(&packed)
	if err := errors.Join(json.NewEncoder(w).Encode(l), w.Close()); err != nil {
		return nil, fmt.Errorf("metadata %s: %w", lineageKey, err)
	}
	return []ir.Entry{{Key: lineageKey, Value: lineageFormat + ":" + base64.StdEncoding.EncodeToString(packed.Bytes())}}, nil
}

// restoreLineage moves the lineage from m's metadata to its nodes and values.
func restoreLineage(m *ir.Model) error {
	text, ok := m.Meta(lineageKey)
	if !ok {
		return nil
	}
	m.DeleteMeta(lineageKey)
	format, packed, _ := strings.Cut(text, ":")
	if format != lineageFormat {
		return fmt.Errorf("metadata %s has format %.10q; this version of qtool reads format %s", lineageKey, format, lineageFormat)
	}
	var l lineage
	r, err := zlib.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed)))
	if err == nil {
		err = json.NewDecoder(io.LimitReader(r, maxLineage)).Decode(&l)
	}
	if err != nil {
		return fmt.Errorf("metadata %s is damaged: %w", lineageKey, err)
	}
	nodes := slices.Collect(m.Nodes())
	if l.Check != checksum(m) || len(l.Nodes) != len(nodes) {
		return nil
	}
	for i, n := range nodes {
		n.Sources = swapOwn(n, l.Nodes[i])
	}
	for v := range m.Values() {
		v.Origin = l.Origins[v.Name]
	}
	return nil
}
