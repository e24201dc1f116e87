package observe

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"math"
	"os"

	"qtool/internal/dataset"
	"qtool/internal/tensor"
)

var errDamaged = errors.New("the statistics are truncated or damaged; run qtool calibrate again")

// Read loads a file that Write made.
func Read(path string) (_ *Stats, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	s, err := decode(f)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func decode(r io.Reader) (*Stats, error) {
	var file bytes.Buffer
	if _, err := io.CopyN(&file, r, int64(len(magic))); err != nil || file.String() != magic {
		return nil, errors.New("not a statistics file; qtool calibrate writes those")
	}
	if _, err := file.ReadFrom(r); err != nil {
		return nil, err
	}
	data, end := file.Bytes(), file.Len()-crc32.Size
	if end <= len(magic) {
		return nil, errDamaged
	}
	d := &decoder{rest: data[len(magic):end]}
	if version := d.uint(); version != formatVersion {
		return nil, fmt.Errorf("statistics of format %d, and this qtool reads format %d; run qtool calibrate again", version, formatVersion)
	}
	if crc32.ChecksumIEEE(data[:end]) != binary.LittleEndian.Uint32(data[end:]) {
		return nil, errDamaged
	}
	s := d.stats()
	if d.failed || len(d.rest) > 0 {
		return nil, errDamaged
	}
	return s, nil
}

// decoder reads zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) require(ok bool) {
	if !ok {
		d.rest, d.failed = nil, true
	}
}

func (d *decoder) uint() uint64 {
	v, n := binary.Uvarint(d.rest)
	if d.require(n > 0); d.failed {
		return 0
	}
	d.rest = d.rest[n:]
	return v
}

func (d *decoder) int() int64 {
	zigzag := d.uint()
	return int64(zigzag>>1) ^ -int64(zigzag&1)
}

func (d *decoder) upTo(limit int) int {
	v := d.uint()
	if d.require(v <= uint64(limit)); d.failed {
		return 0
	}
	return int(v)
}

func (d *decoder) string() string {
	n := d.upTo(max(len(d.rest)-1, 0))
	if d.require(n <= len(d.rest)); d.failed {
		return ""
	}
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

func (d *decoder) extent() extent {
	e := extent{math.Float32frombits(uint32(d.uint())), math.Float32frombits(uint32(d.uint()))}
	d.require(e == nothing || finite(e.lo) && finite(e.hi) && !e.empty())
	return e
}

func (d *decoder) sum() (s exactSum) {
	for k := range s {
		s[k] = d.int()
	}
	return s
}

func (d *decoder) stats() *Stats {
	s := &Stats{Model: d.string(), Samples: d.upTo(math.MaxInt), tensors: map[string]*Tensor{}}
	for n := d.uint(); n > 0 && !d.failed; n-- {
		const most = math.MaxInt32
		r := run{dataset.Part{First: d.upTo(most), End: d.upTo(most), Total: d.upTo(most), Shards: d.upTo(most)}, d.uint()}
		d.require(r.First < r.End && r.End <= r.Total)
		s.runs = append(s.runs, r)
	}
	for n := d.uint(); n > 0 && !d.failed; n-- {
		name := d.string()
		s.tensors[name] = d.tensor()
	}
	return s
}

func (d *decoder) tensor() *Tensor {
	t := &Tensor{Type: tensor.DType(d.int()), Rank: int(d.int())}
	channels := d.int()
	t.varied = channels < 0
	t.Count, t.NonFinite, t.samples = d.uint(), d.uint(), d.uint()
	t.extent, t.lows, t.highs = d.extent(), d.sum(), d.sum()
	for ; channels > 0 && !d.failed; channels-- {
		t.channels = append(t.channels, channel{count: d.uint(), extent: d.extent(), sum: d.sum()})
	}
	for index := d.upTo(len(t.bins)); index < len(t.bins) && !d.failed; index = d.upTo(len(t.bins)) {
		page := t.bins.page(uint32(index))
		for i := range page {
			page[i] = d.uint()
		}
	}
	return t
}
