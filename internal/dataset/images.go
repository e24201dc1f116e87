package dataset

import (
	"cmp"
	"errors"
	"fmt"
	"image"
	"io"
	"math"
	"slices"

	"qtool/internal/ir"
	"qtool/internal/picture"
	"qtool/internal/tensor"
	"qtool/internal/text"
)

func isImage(path string) bool {
	return slices.Contains([]string{".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"}, extension(path))
}

// isOtherImage reports a picture that cannot be decoded, and that must not be passed over in silence.
func isOtherImage(path string) bool {
	return slices.Contains([]string{".gif", ".heic", ".heif", ".avif", ".jxl", ".ppm", ".pgm"}, extension(path))
}

func openImages(files []string, inputs []*ir.Value, settings Preprocess) (*source, error) {
	in, err := newImageInput(inputs, settings)
	if err != nil {
		return nil, err
	}
	if len(files) < in.batch {
		return nil, fmt.Errorf("holds %s, and the model takes batches of %d", text.Count(len(files), "image"), in.batch)
	}
	read := func(sample int, b *buffers) ([]*tensor.Tensor, error) {
		return readEach(inputs, b, func(int) (*tensor.Tensor, error) { return in.readBatch(files[sample*in.batch:][:in.batch], b) })
	}
	return &source{rows: len(files), batch: in.batch, files: files, images: true, read: read}, nil
}

func (in *imageInput) readBatch(files []string, b *buffers) (*tensor.Tensor, error) {
	var t *tensor.Tensor
	for i, file := range files {
		p, size, at, err := in.load(file, b)
		shape := in.shape(size)
		if err == nil {
			_, err = byteSize(shape, tensor.Float32.Size(), maxSampleBytes)
		}
		if err == nil && t != nil && !slices.Equal(shape, t.Shape) {
			err = errors.New("the images of one batch differ in size; give --image-size")
		}
		if err != nil && len(files) > 1 {
			err = fmt.Errorf("%s: %w", file, err)
		}
		if err != nil {
			return nil, err
		}
		if t == nil {
			t = b.tensor(tensor.Float32, shape...)
		}
		in.store(tensor.Data[float32](t)[i*t.Len()/len(files):][:t.Len()/len(files)], size, p, at)
	}
	if in.input.Type.Elem == tensor.Uint8 {
		pixels := b.tensor(tensor.Uint8, t.Shape...)
		tensor.CastInto(pixels, t)
		return pixels, nil
	}
	return t, nil
}

func (in *imageInput) shape(size image.Point) []int {
	shape := []int{in.batch, in.channels, size.Y, size.X}
	if in.Layout == "nhwc" {
		shape = []int{in.batch, size.Y, size.X, in.channels}
	}
	if !in.batched {
		return shape[1:]
	}
	return shape
}

// load returns a file's pixels, scaled and cropped, with the size of the tensor and their place in it.
func (in *imageInput) load(file string, b *buffers) (p *picture.Picture, size, at image.Point, err error) {
	content, err := readImageFile(file, b)
	if err == nil {
		p, err = picture.Decode(content)
	}
	if err != nil {
		return nil, size, at, err
	}
	if in.channels == 1 {
		p = p.Grey()
	}
	if !in.IgnoreEXIF {
		p = p.Upright(picture.Orientation(content))
	}
	size, scaled, at := in.geometry(p.Width, p.Height)
	if err := picture.CheckSize(max(size.X, scaled.X), max(size.Y, scaled.Y)); err != nil {
		return nil, size, at, err
	}
	visible := image.Rectangle{Max: scaled}.Add(at).Intersect(image.Rectangle{Max: size})
	return p.Resize(scaled, visible.Sub(at), picture.Filters[cmp.Or(in.Filter, "bilinear")]), size, visible.Min, nil
}

func readImageFile(file string, b *buffers) (_ []byte, err error) {
	f, size, err := openFile(file)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if size > maxSampleBytes {
		return nil, fmt.Errorf("%d bytes are over the limit of %d GiB", size, maxSampleBytes>>30)
	}
	content := b.tensor(tensor.Uint8, int(size)).Bytes
	_, err = io.ReadFull(f, content)
	return content, err
}

// geometry returns the size of the tensor, the size that an image is scaled to, and where its corner lies.
func (in *imageInput) geometry(width, height int) (size, scaled, at image.Point) {
	size = image.Pt(in.Size.Width, in.Size.Height)
	times := func(side int, ratio float64) int { return max(1, int(math.RoundToEven(float64(side)*ratio))) }
	across, down := float64(size.X)/float64(width), float64(size.Y)/float64(height)
	switch in.Resize {
	case "crop":
		scaled = in.cover(width, height)
		return size, scaled, image.Pt(-in.cropOffset(scaled.X-size.X), -in.cropOffset(scaled.Y-size.Y))
	case "letterbox", "pad":
		scaled = image.Pt(times(width, min(across, down)), times(height, min(across, down)))
		if in.Resize == "letterbox" {
			at = size.Sub(scaled).Div(2)
		}
		return size, scaled, at
	}
	// A side that nothing states keeps the image's proportions.
	ratio := cmp.Or(across, down, 1)
	size = image.Pt(cmp.Or(size.X, times(width, ratio)), cmp.Or(size.Y, times(height, ratio)))
	return size, size, at
}

// cover returns the smallest size of an image's proportions that leaves the crop its margin.
func (in *imageInput) cover(width, height int) image.Point {
	if in.before != (Size{}) {
		return image.Pt(in.before.Width, in.before.Height)
	}
	// The small term keeps 224/(224/232) from becoming 231.
	enlarged := func(side int) int { return int(float64(side)/cmp.Or(in.CropRatio, 1) + 1e-6) }
	w, h := enlarged(in.Size.Width), enlarged(in.Size.Height)
	if w*height >= h*width {
		return image.Pt(w, w*height/width)
	}
	return image.Pt(h*width/height, h)
}

func (in *imageInput) cropOffset(spare int) int {
	if in.cropDown {
		return spare / 2
	}
	return int(math.RoundToEven(float64(spare) / 2))
}

// store writes a picture at a place in one image's part of the tensor, and the border around it.
func (in *imageInput) store(dst []float32, size image.Point, p *picture.Picture, at image.Point) {
	pixelStep, channelStep := 1, size.X*size.Y
	if in.Layout == "nhwc" {
		pixelStep, channelStep = in.channels, 1
	}
	for c := range in.channels {
		plane, values, from := dst[c*channelStep:], &in.values[c], c
		if in.Channels == "bgr" {
			from = 2 - c
		}
		if p.Width < size.X || p.Height < size.Y {
			for i := range size.X * size.Y {
				plane[i*pixelStep] = in.border[c]
			}
		}
		for y := range p.Height {
			row, out := p.Row(y)[from:], plane[((at.Y+y)*size.X+at.X)*pixelStep:]
			for x := range p.Width {
				out[x*pixelStep] = values[row[x*p.Channels]]
			}
		}
	}
}
