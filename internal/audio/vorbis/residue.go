package vorbis

import "slices"

// The layouts of a residue.
const (
	strided = iota
	inOrder
	acrossChannels
)

// residue codes the detail of a spectrum as sums of vectors, in up to eight passes over partitions of it.
type residue struct {
	layout, begin, end, partitionSize int
	// classifier's entry gives the classes of several partitions, and books a class's book for each pass, or nil.
	classifier *codebook
	books      [][8]*codebook
}

func (d *Decoder) readResidue(r *bitReader) *residue {
	s := &residue{layout: r.read(16), begin: r.read(24), end: r.read(24), partitionSize: r.read(24) + 1}
	s.books = make([][8]*codebook, r.read(6)+1)
	s.classifier = pick(r, d.books, r.read(8))
	r.expect(s.layout <= acrossChannels && s.classifier != nil && s.classifier.dimensions > 0, "residue")
	passes := make([]int, len(s.books))
	for class := range passes {
		passes[class] = r.read(3)
		if r.flag() {
			passes[class] |= r.read(5) << 3
		}
	}
	for class := range passes {
		for pass := range 8 {
			if passes[class]>>pass&1 == 1 {
				book := pick(r, d.books, r.read(8))
				r.expect(book != nil && book.vectors != nil, "residue's codebook")
				s.books[class][pass] = book
			}
		}
	}
	return s
}

// read adds to the spectra of the channels that are coded.
func (s *residue) read(r *bitReader, spectra [][]float32, coded []bool) {
	if !slices.Contains(coded, true) {
		return
	}
	if s.layout != acrossChannels {
		var vectors [][]float32
		for channel, spectrum := range spectra {
			if coded[channel] {
				vectors = append(vectors, spectrum)
			}
		}
		s.readVectors(r, vectors)
		return
	}
	joined := make([]float32, len(spectra)*len(spectra[0]))
	s.readVectors(r, [][]float32{joined})
	for i, v := range joined {
		spectra[i%len(spectra)][i/len(spectra)] = v
	}
}

func (s *residue) readVectors(r *bitReader, vectors [][]float32) {
	partitions, group := max(min(s.end, len(vectors[0]))-s.begin, 0)/s.partitionSize, s.classifier.dimensions
	classes := make([][]int, len(vectors))
	for pass := range 8 {
		for p := 0; p < partitions && r.err == nil; p++ {
			for i := 0; pass == 0 && p%group == 0 && i < len(vectors); i++ {
				classes[i] = append(classes[i], s.readClasses(r)...)
			}
			for i, vector := range vectors {
				if book := s.books[classes[i][p]][pass]; book != nil {
					s.readPartition(r, book, vector[s.begin+p*s.partitionSize:][:s.partitionSize])
				}
			}
		}
	}
}

// readClasses takes the classes of a group of partitions from the digits of one entry.
func (s *residue) readClasses(r *bitReader) []int {
	classes, digits := make([]int, s.classifier.dimensions), s.classifier.entry(r)
	for i := range slices.Backward(classes) {
		classes[i], digits = digits%len(s.books), digits/len(s.books)
	}
	return classes
}

func (s *residue) readPartition(r *bitReader, book *codebook, partition []float32) {
	count := len(partition) / book.dimensions
	for i := range count {
		entry := book.entry(r)
		if r.err != nil {
			return
		}
		first, stride := i*book.dimensions, 1
		if s.layout == strided {
			first, stride = i, count
		}
		for k, v := range book.vectors[entry*book.dimensions:][:book.dimensions] {
			partition[first+k*stride] += v
		}
	}
}
