package picture

import "image"

// matrix converts to red, green and blue by ITU-R BT.601, in 16-bit fixed point.
type matrix struct{ black, luma, redCr, greenCb, greenCr, blueCb int32 }

var (
	// fullRange is JPEG's.
	fullRange = matrix{0, 65536, 91881, 22554, 46802, 116130}
	// videoRange is lossy WebP's, where luma runs from 16 to 235. Package image would read it as JPEG's.
	videoRange = matrix{16, 76309, 104597, 25675, 53279, 132201}
)

// fromYCbCr interpolates halved chroma as libjpeg and libwebp do, where package image would repeat it.
func fromYCbCr(m *image.YCbCr, k matrix) *Picture {
	p := newPicture(m.Rect.Dx(), m.Rect.Dy(), 3)
	c := newChroma(m)
	cb, cr := make([]byte, p.Width), make([]byte, p.Width)
	for y := range p.Height {
		c.row(cb, m.Cb, y)
		c.row(cr, m.Cr, y)
		row := p.Row(y)
		for x, stored := range m.Y[y*m.YStride:][:p.Width] {
			luma, u, v := (int32(stored)-k.black)*k.luma+1<<15, int32(cb[x])-128, int32(cr[x])-128
			rgb := row[3*x : 3*x+3]
			rgb[0], rgb[1], rgb[2] = clampByte((luma+k.redCr*v)>>16), clampByte((luma-k.greenCb*u-k.greenCr*v)>>16), clampByte((luma+k.blueCb*u)>>16)
		}
	}
	return p
}

// chroma describes a plane with one value for each across x down pixels.
type chroma struct {
	across, down, stride, height int
	// blended is a row interpolated between two of the plane's, times four.
	blended []int32
}

var subsampling = map[image.YCbCrSubsampleRatio][2]int{
	image.YCbCrSubsampleRatio444: {1, 1}, image.YCbCrSubsampleRatio422: {2, 1}, image.YCbCrSubsampleRatio420: {2, 2},
	image.YCbCrSubsampleRatio440: {1, 2}, image.YCbCrSubsampleRatio411: {4, 1}, image.YCbCrSubsampleRatio410: {4, 2},
}

func newChroma(m *image.YCbCr) *chroma {
	across, down := subsampling[m.SubsampleRatio][0], subsampling[m.SubsampleRatio][1]
	return &chroma{across, down, m.CStride, (m.Rect.Dy() + down - 1) / down, make([]int32, (m.Rect.Dx()+across-1)/across)}
}

// row fills dst with the chroma of the pixels in row y: three parts of the nearest value and one of the next.
func (c *chroma) row(dst, plane []byte, y int) {
	near, far := y/c.down, y/c.down
	if c.down == 2 && c.across <= 2 {
		far = neighbour(y, c.height)
	}
	nearRow, farRow := plane[near*c.stride:][:len(c.blended)], plane[far*c.stride:][:len(c.blended)]
	for x := range c.blended {
		c.blended[x] = 3*int32(nearRow[x]) + int32(farRow[x])
	}
	if c.across != 2 {
		for x := range dst {
			dst[x] = byte((c.blended[x>>(c.across/2)] + 2) >> 2)
		}
		return
	}
	for x := range dst {
		dst[x] = byte((3*c.blended[x>>1] + c.blended[neighbour(x, len(c.blended))] + 8 - int32(x&1)) >> 4)
	}
}

// neighbour returns the second nearest of n halved positions.
func neighbour(i, n int) int { return min(max(i>>1+2*(i&1)-1, 0), n-1) }
