package picture

import (
	"image"
	"image/color"
	"image/jpeg"
	"io"
)

// WriteJPEG encodes the picture.
func (p *Picture) WriteJPEG(w io.Writer) error {
	m := image.NewRGBA(image.Rect(0, 0, p.Width, p.Height))
	for y := range p.Height {
		for x := range p.Width {
			pixel := p.Row(y)[x*p.Channels:][:p.Channels]
			m.SetRGBA(x, y, color.RGBA{pixel[0], pixel[p.Channels/2], pixel[p.Channels-1], 255})
		}
	}
	return jpeg.Encode(w, m, &jpeg.Options{Quality: 85})
}
