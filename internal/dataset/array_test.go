package dataset

import (
	"archive/zip"
	"bytes"
	"io"
	"runtime"
	"slices"
	"testing"

	"qtool/internal/ir"
	"qtool/internal/tensor"
)

func TestEveryFormGivesTheSameFeeds(t *testing.T) {
	plain := counting(tensor.Float32, 3, 2, 2)
	swapped := counting(tensor.Float64, 3, 2, 2).Bytes
	for element := range slices.Chunk(swapped, 8) {
		slices.Reverse(element)
	}
	fortran := rawNPY(1, "'<f4'", "True", "(3, 2, 2)", tensor.Vector[float32](0, 4, 8, 2, 6, 10, 1, 5, 9, 3, 7, 11).Bytes)
	forms := files{
		"plain.npy":       npy(plain),
		"UPPER.NPY":       npy(plain),
		"half.npy":        npy(counting(tensor.Float16, 3, 2, 2)),
		"feeds.npy":       npy(plain.Reshaped(3, 1, 2, 2)),
		"version2.npy":    rawNPY(2, "'<f4'", "False", "(3L, 2L, 2L)", plain.Bytes),
		"version3.npy":    rawNPY(3, "'>f8'", "False", "(3, 2, 2)", swapped),
		"fortran.npy":     fortran,
		"fortran.npz":     npz(zip.Deflate, files{"x": fortran}),
		"stored.npz":      npz(zip.Store, files{"arr_0": npy(plain)}),
		"with_extras.npz": npz(zip.Deflate, files{"x": npy(plain), "notes": rawNPY(1, "'|O'", "False", "()", nil)}),
		"x.safetensors": safetensors(`{"__metadata__":{"a":"b"},"x":{"dtype":"BF16","shape":[3,2,2],"data_offsets":[2,26]}} `,
			append([]byte{9, 9}, counting(tensor.BFloat16, 3, 2, 2).Bytes...)),
	}
	defer func(previous int) { fortranWindow = previous }(fortranWindow)
	for _, fortranWindow = range []int{1, 32, fortranWindow} {
		for name, data := range forms {
			expect(t, name, contents(t, save(t, name, data), floatInput(-1, 2, 2), Options{}),
				"float32[1 2 2] [0 1 2 3] | float32[1 2 2] [4 5 6 7] | float32[1 2 2] [8 9 10 11]")
		}
	}
}

func TestIntegersAreCastWhereTheyFit(t *testing.T) {
	inputs := []*ir.Value{input("x", tensor.Int32, 2)}
	for _, elem := range []tensor.DType{tensor.Int8, tensor.Uint8, tensor.Int16, tensor.Uint16, tensor.Uint32, tensor.Int64, tensor.Uint64} {
		expect(t, elem.String(), contents(t, save(t, "x.npy", npy(counting(elem, 2))), inputs, Options{}), "int32[2] [0 1]")
	}
	for want, x := range map[string]*tensor.Tensor{
		"the value 2147483648 does not fit": tensor.Vector[int64](0, 1<<31), "18446744073709551615 does not fit": tensor.Vector[uint64](0, 1<<64-1),
	} {
		expect(t, x.String(), contents(t, save(t, "x.npy", npy(x)), inputs, Options{}), "error: "+want)
	}
}

func TestStacks(t *testing.T) {
	f := func(shape ...int) []byte { return npy(counting(tensor.Float32, shape...)) }
	two := []*ir.Value{input("x", tensor.Float32, 2, 1), input("y", tensor.Float32, -1)}
	for name, c := range map[string]struct {
		arrays files
		inputs []*ir.Value
		want   string
	}{
		"fixed batch":      {files{"x": f(5, 1)}, floatInput(2, 1), "float32[2 1] [0 1] | float32[2 1] [2 3]"},
		"shared batch":     {files{"x": f(2, 1), "y": f(2)}, two, "float32[2 1] [0 1], float32[2] [0 1]"},
		"scalars":          {files{"x": f(2)}, floatInput(), "float32[] [0] | float32[] [1]"},
		"shared scalar":    {files{"x": f(2), "y": f()}, append(floatInput(1), input("y", tensor.Float32)), "float32[1] [0], float32[] [0] | float32[1] [1], float32[] [0]"},
		"counts disagree":  {files{"x": f(4, 1), "y": f(3)}, two, `error: is 2 samples for input "x" (float32[2 1]), but float32[3] is 3 for input "y"`},
		"wrong shape":      {files{"x": f(4, 5, 3)}, floatInput(-1, 3, 5), `error: found float32[4 5 3], and input "x" wants float32[? 3 5]`},
		"short of a batch": {files{"x": f(1, 1)}, floatInput(2, 1), "error: found float32[1 1]"},
		"no rows":          {files{"x": f(0, 1)}, floatInput(-1, 1), "error: found float32[0 1]"},
		"missing key":      {files{"x": f(2, 1), "why": f(2)}, two, `error: no array for input "y" (float32[?]) among why, x`},
		"pixels":           {files{"x": npy(counting(tensor.Uint8, 2))}, floatInput(-1), "error: only floats are cast to floats"},
	} {
		expect(t, name, contents(t, save(t, "data.npz", npz(zip.Deflate, c.arrays)), c.inputs, Options{}), c.want)
	}
}

// lyingNPZ claims that a few compressed bytes hold a terabyte.
func lyingNPZ() []byte {
	var file bytes.Buffer
	z := zip.NewWriter(&file)
	must(must(z.CreateRaw(&zip.FileHeader{Name: "x.npy", Method: zip.Deflate, CompressedSize64: 4, UncompressedSize64: 1 << 40})).Write([]byte("lies")))
	must(0, z.Close())
	return file.Bytes()
}

func brokenFiles() map[string]struct {
	data []byte
	want string
} {
	good := npy(counting(tensor.Float32, 400, 2))
	damaged := npz(zip.Deflate, files{"x": good})
	damaged[bytes.LastIndex(damaged, []byte("PK\x01\x02"))+16] ^= 1
	return map[string]struct {
		data []byte
		want string
	}{
		"empty.npy":        {nil, "truncated"},
		"short.npy":        {good[:200], "truncated: float32[400 2] needs 3200 bytes"},
		"text.npy":         {[]byte("1.0, 2.0, 3.0, 4.0"), "not a NumPy array"},
		"object.npy":       {rawNPY(1, "'|O'", "False", "(2,)", nil), "pickled Python objects, which are never loaded; save plain arrays"},
		"data.pkl":         {nil, "pickled"},
		"records.npy":      {rawNPY(1, "[('a', '<f4')]", "False", "(2,)", nil), "records"},
		"complex.npy":      {rawNPY(1, "'<c8'", "False", "(2,)", nil), `"c8" is not supported`},
		"future.npy":       {rawNPY(4, "'<f4'", "False", "(2,)", nil), "version 4"},
		"negative.npy":     {rawNPY(1, "'<f4'", "False", "(-1, 2)", nil), "negative"},
		"huge.npy":         {rawNPY(1, "'<f4'", "False", "(1, 400000000)", nil), "truncated"},
		"overflow.npy":     {rawNPY(1, "'<f4'", "False", "(4294967296, 4294967296)", nil), "over the limit"},
		"hollow.npy":       {rawNPY(1, "'<f4'", "False", "(4000000000, 0)", nil), "over the limit"},
		"header.npy":       {[]byte(npyMagic + "\x02\x00\xff\xff\xff\xff"), "over the limit"},
		"short.npz":        {damaged[:100], "not a whole .npz file"},
		"checksum.npz":     {damaged, "checksum"},
		"none.npz":         {npz(zip.Store, nil), "holds no array"},
		"lying.npz":        {lyingNPZ(), "cannot hold"},
		"head.safetensors": {[]byte("\xff\xff\xff\xff\x00\x00\x00\x00{}"), "over the limit"},
		"past.safetensors": {safetensors(`{"x":{"dtype":"F32","shape":[1,400000000],"data_offsets":[0,1600000000]}}`, nil), "truncated"},
		"data.csv":         {nil, "not a kind of data"},
	}
}

func TestBrokenFilesAreRefusedBeforeAllocating(t *testing.T) {
	for name, c := range brokenFiles() {
		var before, after runtime.MemStats
		path := save(t, name, c.data)
		runtime.ReadMemStats(&before)
		got := contents(t, path, floatInput(-1, -1), Options{})
		runtime.ReadMemStats(&after)
		expect(t, name, got, "error: "+c.want)
		expect(t, name, got, "error: "+name)
		if used := after.TotalAlloc - before.TotalAlloc; used > 4<<20 {
			t.Errorf("%s: %d bytes were allocated", name, used)
		}
	}
}

type countingReader struct {
	io.ReaderAt
	bytes int
}

func (r *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.bytes += len(p)
	return r.ReaderAt.ReadAt(p, offset)
}

func TestCompressedStackIsReadOnceInFlatMemory(t *testing.T) {
	const samples, width = 100, 2000
	file := npz(zip.Deflate, files{"x": npy(counting(tensor.Float32, samples, width))})
	r := &countingReader{ReaderAt: bytes.NewReader(file)}
	s := &Set{source: must(newStack(must(listNPZ(r, int64(len(file)))), floatInput(-1, width)))}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	must(0, s.Each(t.Context(), 4, nil, func() func(int, []*tensor.Tensor) error {
		return func(i int, feed []*tensor.Tensor) error {
			if got := feed[0].Floats()[0]; got != float32(i*width) {
				t.Errorf("sample %d starts with %v", i, got)
			}
			return nil
		}
	}))
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; r.bytes > len(file)*11/10 || used > samples*width*4/2 {
		t.Errorf("read %d bytes of %d, and allocated %d", r.bytes, len(file), used)
	}
	if got := must(s.Read(3))[0].Floats()[0]; got != 3*width {
		t.Errorf("going back gives %v", got)
	}
}

func FuzzArchive(f *testing.F) {
	array := npy(counting(tensor.Float32, 2, 2))
	for _, c := range brokenFiles() {
		f.Add(c.data)
	}
	f.Add(array)
	f.Add(rawNPY(2, "'>f2'", "True", "(2, 2)", make([]byte, 8)))
	f.Add(npz(zip.Store, files{"x": array}))
	f.Add(npz(zip.Deflate, files{"x": array}))
	f.Add(safetensors(`{"x":{"dtype":"F32","shape":[1,1],"data_offsets":[0,4]}}`, make([]byte, 4)))
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, list := range archiveFormats {
			a, err := list(bytes.NewReader(data), int64(len(data)))
			if err != nil || len(a.names) == 0 {
				continue
			}
			s, err := newStack(a, []*ir.Value{{Name: "x"}})
			if err != nil {
				continue
			}
			if feed, err := s.read(s.samples()-1, new(buffers)); err == nil && len(feed[0].Bytes) != feed[0].StoredSize() {
				t.Errorf("%s has %d bytes", feed[0], len(feed[0].Bytes))
			}
		}
	})
}
