package dataset

import (
	"image"
	"slices"

	"qtool/internal/picture"
	"qtool/internal/tensor"
)

// Preview is a sample as a person can take it in. It is empty for data that is neither text nor pictures.
type Preview struct {
	Text    string
	Picture *picture.Picture
}

const (
	// previewSide is the longer side of a picture in pixels, and previewRunes the length of a text.
	previewSide, previewRunes = 192, 400
	// leastPictureSide tells an array of pixels from a small stack of features.
	leastPictureSide = 16
)

// Preview shows the first row of sample i.
func (s *Set) Preview(i int) (Preview, error) {
	row, _ := s.Rows(i)
	switch from := s.source; {
	case from.line != nil:
		line, err := from.line(from.lines[row])
		if runes := []rune(line); len(runes) > previewRunes {
			line = string(runes[:previewRunes]) + "…"
		}
		return Preview{Text: line}, err
	case from.images:
		content, err := readImageFile(from.files[row], new(buffers))
		if err != nil {
			return Preview{}, err
		}
		p, err := picture.Decode(content)
		if err != nil {
			return Preview{}, err
		}
		return Preview{Picture: thumbnail(p.Upright(picture.Orientation(content)))}, nil
	}
	feed, err := s.Read(i)
	if err != nil || len(feed) == 0 {
		return Preview{}, err
	}
	return Preview{Picture: thumbnail(asPicture(feed[0]))}, nil
}

func thumbnail(p *picture.Picture) *picture.Picture {
	if p == nil || max(p.Width, p.Height) <= previewSide {
		return p
	}
	size := image.Pt(p.Width, p.Height).Mul(previewSide).Div(max(p.Width, p.Height))
	size = image.Pt(max(size.X, 1), max(size.Y, 1))
	return p.Resize(size, image.Rectangle{Max: size}, picture.Filters["bilinear"])
}

// asPicture stretches the first of a batch of one or three planes from black to white, since nothing says how it was
// normalised. It returns nil for any other shape.
func asPicture(t *tensor.Tensor) *picture.Picture {
	if t.Rank() != 4 || t.Len() == 0 || !tensor.Castable(t.Type) {
		return nil
	}
	p := &picture.Picture{Channels: t.Shape[1], Height: t.Shape[2], Width: t.Shape[3]}
	pixelStep, channelStep := 1, p.Width*p.Height
	if p.Channels > 3 {
		p.Height, p.Width, p.Channels = t.Shape[1], t.Shape[2], t.Shape[3]
		pixelStep, channelStep = p.Channels, 1
	}
	if p.Channels != 1 && p.Channels != 3 || min(p.Width, p.Height) < leastPictureSide {
		return nil
	}
	values := t.Floats()[:t.Len()/t.Shape[0]]
	lo, hi := slices.Min(values), slices.Max(values)
	p.Pix = make([]byte, len(values))
	for i := 0; i < len(p.Pix) && hi > lo; i++ {
		p.Pix[i] = byte(255 * ((values[i/p.Channels*pixelStep+i%p.Channels*channelStep] - lo) / (hi - lo)))
	}
	return p
}
