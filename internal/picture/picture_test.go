package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/jpeg"
	"image/png"
	"slices"
	"strings"
	"testing"

	"golang.org/x/image/bmp"
	"golang.org/x/image/tiff"
	"pgregory.net/rapid"
)

// encodings returns one flat colour as PNG, JPEG, BMP and TIFF.
func encodings(t testing.TB) [][]byte {
	m := &image.NRGBA{Pix: bytes.Repeat([]byte{200, 100, 50, 255}, 15), Stride: 20, Rect: image.Rect(0, 0, 5, 3)}
	var f [4]bytes.Buffer
	if err := errors.Join(png.Encode(&f[0], m), jpeg.Encode(&f[1], m, &jpeg.Options{Quality: 100}), bmp.Encode(&f[2], m), tiff.Encode(&f[3], m, nil)); err != nil {
		t.Fatal(err)
	}
	return [][]byte{f[0].Bytes(), f[1].Bytes(), f[2].Bytes(), f[3].Bytes()}
}

func TestDecode(t *testing.T) {
	for i, file := range encodings(t) {
		p, err := Decode(file)
		if err != nil || p.Width != 5 || !bytes.Equal(p.Pix, bytes.Repeat([]byte{200, 100, 50}, 15)) {
			t.Errorf("format %d: got %v, %v", i, p, err)
		}
		if _, err := Decode(file[:len(file)*2/3]); err == nil || !strings.Contains(err.Error(), "truncated or damaged") {
			t.Errorf("format %d, cut short: %v", i, err)
		}
	}
}

func TestTooManyPixelsAreRefusedFromTheHeader(t *testing.T) {
	file := encodings(t)[0]
	binary.BigEndian.PutUint64(file[16:], 60_000<<32|60_000)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	if _, err := Decode(file); err == nil || !strings.Contains(err.Error(), "60000 x 60000 pixels are over the limit") {
		t.Errorf("got %v", err)
	}
}

const turnedJPEG = "\xff\xd8\xff\xe0\x00\x04ab\xff\xe1\x00\x1eExif\x00\x00MM\x00*\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00\x06\x00\x00"

func TestOrientation(t *testing.T) {
	if got := Orientation([]byte(turnedJPEG)); got != 6 {
		t.Errorf("got %d", got)
	}
	p := &Picture{3, 2, 1, []byte("abcdef")}
	for i, want := range []string{"abcdef", "cbafed", "fedcba", "defabc", "adbecf", "daebfc", "fcebda", "cfbead"} {
		if got := p.Upright(i + 1); string(got.Pix) != want {
			t.Errorf("orientation %d gives %s, want %s", i+1, got.Pix, want)
		}
	}
}

func TestShrinkingAntialiases(t *testing.T) {
	stripes := &Picture{12, 1, 1, bytes.Repeat([]byte{0, 180}, 6)}
	// A triangle three pixels wide on each side weighs them 1, 2, 3, 2, 1.
	if got := stripes.Resize(image.Pt(4, 1), image.Rect(1, 0, 3, 1), Filters["bilinear"]); !bytes.Equal(got.Pix, []byte{80, 100}) {
		t.Errorf("got %v", got.Pix)
	}
}

func TestAWindowEqualsThatPartOfTheWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		side := rapid.IntRange(1, 20)
		p := newPicture(side.Draw(t, "width"), side.Draw(t, "height"), rapid.SampledFrom([]int{1, 3}).Draw(t, "channels"))
		for i := range p.Pix {
			p.Pix[i] = byte(i * i * 31)
		}
		size := image.Pt(side.Draw(t, "new width"), side.Draw(t, "new height"))
		for name, f := range Filters {
			whole, part := p.Resize(size, image.Rectangle{Max: size}, f), p.Resize(size, image.Rectangle{size.Div(3), size}, f)
			for y := range part.Height {
				if !slices.Equal(part.Row(y), whole.Row(size.Y/3 + y)[size.X/3*p.Channels:]) {
					t.Fatalf("%s: row %d differs", name, y)
				}
			}
		}
	})
}

func FuzzDecode(f *testing.F) {
	for _, file := range encodings(f) {
		f.Add(file)
	}
	f.Add([]byte(turnedJPEG))
	f.Add([]byte("RIFF\x00\x00\x00\x00WEBPEXIF\x16\x00\x00\x00II*\x00\x08\x00\x00\x00\x01\x00\x06\x01\x03\x00\x01\x00\x00\x00\x05\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, file []byte) {
		orientation := Orientation(file)
		// Large images are within the limits, but too slow to fuzz.
		if c, _, err := image.DecodeConfig(bytes.NewReader(file)); err == nil && c.Width*c.Height > 1<<16 {
			return
		}
		if p, err := Decode(file); err == nil && len(p.Upright(orientation).Pix) != 3*p.Width*p.Height {
			t.Error("pixels were lost")
		}
	})
}
