// Package picture decodes image files and resamples them the way Pillow does, which is how most models saw their
// training data.
package picture

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	"image/color"
	_ "image/jpeg" // Each decoder registers itself with package image.
	_ "image/png"

	_ "golang.org/x/image/bmp"
	_ "golang.org/x/image/tiff"
	_ "golang.org/x/image/webp"
)

// These bound the images that are decoded, and those that resampling makes.
const maxPixels, maxSide = 200_000_000, 1_000_000

// Picture holds rows of 8-bit pixels: grey, or red, green and blue.
type Picture struct {
	Width, Height, Channels int
	Pix                     []byte
}

func newPicture(width, height, channels int) *Picture {
	return &Picture{width, height, channels, make([]byte, width*height*channels)}
}

// Row returns the pixels of row y.
func (p *Picture) Row(y int) []byte { return p.Pix[y*p.Width*p.Channels:][:p.Width*p.Channels] }

// CheckSize refuses an image without pixels or with too many.
func CheckSize(width, height int) error {
	if width < 1 || height < 1 {
		return errors.New("the image has no pixels")
	}
	if width > maxPixels/height || max(width, height) > maxSide {
		return fmt.Errorf("%d x %d pixels are over the limit of %d million, or of %d a side", width, height, maxPixels/1_000_000, maxSide)
	}
	return nil
}

// Decode reads a JPEG, PNG, WebP, BMP or TIFF file as red, green and blue. Alpha is dropped, and so are the low
// bits of 16-bit values.
func Decode(file []byte) (*Picture, error) {
	inks := inksAsChannels(file)
	if inks != nil {
		file = inks
	}
	config, _, err := image.DecodeConfig(bytes.NewReader(file))
	if bytes.HasPrefix(file, []byte("II+\x00")) || bytes.HasPrefix(file, []byte("MM\x00+")) {
		return nil, errors.New("BigTIFF is not supported")
	}
	if errors.Is(err, image.ErrFormat) {
		return nil, errors.New("not a JPEG, PNG, WebP, BMP or TIFF image")
	}
	if err != nil {
		return nil, unreadable(err)
	}
	if err := CheckSize(config.Width, config.Height); err != nil {
		return nil, err
	}
	if joined := withoutRestarts(file); joined != nil {
		file = joined
	}
	decoded, format, err := image.Decode(bytes.NewReader(file))
	if err != nil {
		return nil, unreadable(err)
	}
	switch m := decoded.(type) {
	case *image.Gray:
		if isNegativeFax(file) {
			for i := range m.Pix {
				m.Pix[i] ^= 0xff
			}
		}
	case *image.NRGBA:
		if inks != nil {
			return fromColors((*image.CMYK)(m)), nil
		}
	case *image.NRGBA64:
		if inks != nil {
			return nil, errors.New("16-bit CMYK is not supported")
		}
	case *image.NYCbCrA:
		return fromYCbCr(&m.YCbCr, videoRange), nil
	case *image.YCbCr:
		if format == "webp" {
			return fromYCbCr(m, videoRange), nil
		}
		return fromYCbCr(m, fullRange), nil
	}
	return fromColors(decoded), nil
}

func unreadable(err error) error {
	return fmt.Errorf("the image is truncated or damaged, or of a variety that is not supported: %w", err)
}

func fromColors(m image.Image) *Picture {
	box := m.Bounds()
	p, at := newPicture(box.Dx(), box.Dy(), 3), colorReader(m)
	for y := range p.Height {
		row := p.Row(y)
		for x := range p.Width {
			row[3*x], row[3*x+1], row[3*x+2] = at(box.Min.X+x, box.Min.Y+y)
		}
	}
	return p
}

// colorReader reads colours as they are stored: package image would multiply them by alpha.
func colorReader(m image.Image) func(x, y int) (r, g, b byte) {
	switch m := m.(type) {
	case *image.NRGBA:
		return func(x, y int) (r, g, b byte) { c := m.NRGBAAt(x, y); return c.R, c.G, c.B }
	case *image.NRGBA64:
		return func(x, y int) (r, g, b byte) { c := m.NRGBA64At(x, y); return high(c.R, c.G, c.B) }
	case *image.CMYK:
		return func(x, y int) (r, g, b byte) {
			c := m.CMYKAt(x, y)
			light := func(ink byte) byte { return byte((int(255-ink)*int(255-c.K) + 127) / 255) }
			return light(c.C), light(c.M), light(c.Y)
		}
	case *image.Paletted:
		var palette [256]color.NRGBA
		for i, c := range m.Palette[:min(len(m.Palette), len(palette))] {
			palette[i], _ = color.NRGBAModel.Convert(c).(color.NRGBA)
		}
		return func(x, y int) (r, g, b byte) { c := palette[m.ColorIndexAt(x, y)]; return c.R, c.G, c.B }
	case image.RGBA64Image:
		return func(x, y int) (r, g, b byte) { return unmultiplied(m.RGBA64At(x, y)) }
	}
	return func(x, y int) (r, g, b byte) {
		c, _ := color.RGBA64Model.Convert(m.At(x, y)).(color.RGBA64)
		return unmultiplied(c)
	}
}

func unmultiplied(c color.RGBA64) (r, g, b byte) {
	if c.A == 0xffff {
		return high(c.R, c.G, c.B)
	}
	plain, _ := color.NRGBA64Model.Convert(c).(color.NRGBA64)
	return high(plain.R, plain.G, plain.B)
}

func high(r, g, b uint16) (byte, byte, byte) { return byte(r >> 8), byte(g >> 8), byte(b >> 8) }

// Grey returns the luma of a colour picture, by ITU-R BT.601.
func (p *Picture) Grey() *Picture {
	grey := newPicture(p.Width, p.Height, 1)
	for i := range grey.Pix {
		c := p.Pix[3*i:][:3]
		grey.Pix[i] = byte((19595*int(c[0]) + 38470*int(c[1]) + 7471*int(c[2]) + 1<<15) >> 16)
	}
	return grey
}

func clampByte(v int32) byte { return byte(min(max(v, 0), 255)) }
