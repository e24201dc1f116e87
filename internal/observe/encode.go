package observe

import (
	"bufio"
	"encoding/binary"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"slices"
)

// docs/architecture.md describes the file.
const (
	magic         = "qtool statistics\n"
	formatVersion = 1
)

// Write stores s. Equal statistics give equal bytes.
func (s *Stats) Write(w io.Writer) error {
	checksum := crc32.NewIEEE()
	out := bufio.NewWriter(io.MultiWriter(w, checksum))
	e := encoder(magic)
	e.uints(formatVersion)
	e.string(s.Model)
	e.uints(uint64(s.Samples), uint64(len(s.runs)))
	for _, r := range s.runs {
		e.uints(uint64(r.First), uint64(r.End), uint64(r.Total), uint64(r.Shards), r.checksum)
	}
	e.uints(uint64(len(s.tensors)))
	for _, name := range slices.Sorted(maps.Keys(s.tensors)) {
		if _, err := out.Write(e); err != nil {
			return err
		}
		e = e[:0]
		e.string(name)
		e.tensor(s.tensors[name])
	}
	if _, err := out.Write(e); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return binary.Write(w, binary.LittleEndian, checksum.Sum32())
}

type encoder []byte

func (e *encoder) uints(values ...uint64) {
	for _, v := range values {
		*e = binary.AppendUvarint(*e, v)
	}
}

func (e *encoder) ints(values ...int64) {
	for _, v := range values {
		*e = binary.AppendVarint(*e, v)
	}
}

func (e *encoder) string(s string) {
	e.uints(uint64(len(s)))
	*e = append(*e, s...)
}

func (e *encoder) extent(x extent) {
	e.uints(uint64(math.Float32bits(x.lo)), uint64(math.Float32bits(x.hi)))
}

func (e *encoder) tensor(t *Tensor) {
	channels := len(t.channels)
	if t.varied {
		channels = -1
	}
	e.ints(int64(t.Type), int64(t.Rank), int64(channels))
	e.uints(t.Count, t.NonFinite, t.samples)
	e.extent(t.extent)
	e.ints(t.lows[:]...)
	e.ints(t.highs[:]...)
	for i := range t.channels {
		c := &t.channels[i]
		e.uints(c.count)
		e.extent(c.extent)
		e.ints(c.sum[:]...)
	}
	for index, page := range t.bins {
		if page != nil && index%negative != nonFinite {
			e.uints(uint64(index))
			e.uints(page[:]...)
		}
	}
	e.uints(uint64(len(t.bins)))
}
