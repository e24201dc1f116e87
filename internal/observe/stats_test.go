package observe

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"qtool/internal/dataset"
	"qtool/internal/tensor"
)

const totalSamples = 10

// shard observes part of a data set whose content depends on seed.
func shard(index, count int, seed uint64) *Stats {
	part := dataset.FromTensors(make([][]*tensor.Tensor, totalSamples)).Shard(index, count).Part()
	var samples []*tensor.Tensor
	var checksum uint64
	for i := part.First; i < part.End; i++ {
		samples, checksum = append(samples, tensor.Of(normal(6000, seed+uint64(i)), 4, 1500)), checksum+seed+uint64(i)
	}
	s := observed(new(0), samples...)
	s.Model = "model"
	s.Cover(part, checksum)
	return s
}

func mergeAll(parts ...*Stats) (*Stats, error) {
	for _, part := range parts[1:] {
		if err := parts[0].Merge(part); err != nil {
			return nil, err
		}
	}
	return parts[0], nil
}

func TestShardsInAnyOrderEqualOneRun(t *testing.T) {
	want := encoded(t, shard(1, 1, 0))
	r := rand.New(rand.NewPCG(1, 2))
	for _, count := range []int{2, 3, 7, 13} {
		var parts []*Stats
		for _, i := range r.Perm(count) {
			part, err := decode(bytes.NewReader(encoded(t, shard(i+1, count, 0))))
			if err != nil {
				t.Fatal(err)
			}
			parts = append(parts, part)
		}
		if got, err := mergeAll(parts...); err != nil || !bytes.Equal(encoded(t, got), want) || got.Missing() != nil {
			t.Errorf("%d shards differ from one run (%v)", count, err)
		}
	}
}

func TestMergeRefusals(t *testing.T) {
	stranger := shard(2, 2, 0)
	stranger.Model = "other"
	for want, parts := range map[string][]*Stats{
		"another prepared model":                          {shard(1, 2, 0), stranger},
		"shard 2/5 (samples 3 to 4 of 10) is given twice": {shard(2, 5, 0), shard(3, 5, 0), shard(2, 5, 0)},
		"samples 5 to 5 of 10 is given twice":             {shard(1, 2, 0), shard(3, 5, 0)},
		"shard 1/2 (samples 1 to 5 of 10) is given twice": {shard(1, 2, 0), shard(2, 2, 0), shard(1, 2, 0)},
		"the same 10 samples are given twice":             {shard(1, 2, 0), shard(2, 2, 0), shard(1, 1, 0)},
	} {
		if _, err := mergeAll(parts...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWholeDataSetsMerge(t *testing.T) {
	a, errA := mergeAll(shard(1, 1, 0), shard(1, 1, 100))
	b, errB := mergeAll(shard(1, 1, 100), shard(1, 1, 0))
	if errA != nil || errB != nil || a.Samples != 2*totalSamples || !bytes.Equal(encoded(t, a), encoded(t, b)) {
		t.Errorf("errors %v and %v, or the order matters", errA, errB)
	}
}

func TestMissingShardsAreNamed(t *testing.T) {
	s, err := mergeAll(shard(5, 7, 0), shard(2, 7, 0))
	want := []string{
		"shard 1/7 (samples 1 to 1 of 10)", "the run of shards 3/7 to 4/7 (samples 3 to 5 of 10)", "the run of shards 6/7 to 7/7 (samples 8 to 10 of 10)",
	}
	if err != nil || !slices.Equal(s.Missing(), want) {
		t.Errorf("got %q, %v", s.Missing(), err)
	}
}

const fixture = "testdata/format1.stats"

func TestFormat1StillReads(t *testing.T) {
	s, err := Read(fixture)
	if err != nil {
		t.Fatal(err)
	}
	x := s.Tensor("x")
	wantBins := []Bin{{-2, -2, 1}, {0, 0, 1}, {1, 1 + 1.0/128, 2}, {3, 3, 1}}
	if s.Model != "model" || s.Samples != 1 || x.NonFinite != 1 || len(s.Missing()) != 1 ||
		!slices.Equal(x.ChannelMeans(), []float64{-1, 5.0 / 3}) || !slices.Equal(slices.Collect(x.Bins()), wantBins) {
		t.Errorf("got %+v with means %v and bins %v", s, x.ChannelMeans(), slices.Collect(x.Bins()))
	}
}

func TestDamagedFilesAreRefused(t *testing.T) {
	good := encoded(t, shard(1, 5, 0))
	flipped, newer := slices.Clone(good), slices.Clone(good)
	flipped[len(good)/2] ^= 1
	newer[len(magic)] = formatVersion + 1
	for _, c := range []struct {
		file []byte
		want string
	}{{nil, "not a statistics file"}, {good[:len(magic)+2], "damaged"}, {good[:len(good)/2], "damaged"}, {flipped, "damaged"}, {newer, "format 2"}} {
		if _, err := decode(bytes.NewReader(c.file)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	seed, err := os.ReadFile(fixture)
	if err != nil {
		f.Fatal(err)
	}
	f.Add(seed[:len(seed)-crc32.Size])
	f.Fuzz(func(t *testing.T, body []byte) {
		s, err := decode(bytes.NewReader(binary.LittleEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))))
		if err != nil {
			return
		}
		s.Missing()
		for _, x := range s.tensors {
			for _, name := range Methods {
				if lo, hi := (Method{Name: name}).Range(x, asymmetric); !finite(lo) || !finite(hi) {
					t.Errorf("%s gives [%v, %v]", name, lo, hi)
				}
			}
		}
	})
}
