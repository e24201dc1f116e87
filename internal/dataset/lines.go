package dataset

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
)

const maxLineBytes = 16 << 20

// lineFile reads the lines of a text file by number. It only moves forward, so going back starts it again.
type lineFile struct {
	content *io.SectionReader

	mu      sync.Mutex
	scanner *bufio.Scanner
	// current is the number of the line that the scanner holds.
	current int32
}

func (f *lineFile) restart() {
	f.scanner, f.current = bufio.NewScanner(fullReads{plainText(io.NewSectionReader(f.content, 0, f.content.Size()))}), 0
	f.scanner.Buffer(nil, maxLineBytes)
	f.scanner.Split(scanLines)
}

// scanLines ends a line at LF, CRLF or CR.
func scanLines(data []byte, atEOF bool) (advance int, line []byte, err error) {
	if i := bytes.IndexAny(data, "\r\n"); i >= 0 && i+1 < len(data) && data[i] == '\r' && data[i+1] != '\n' {
		return i + 1, data[:i], nil
	}
	return bufio.ScanLines(data, atEOF)
}

// fullReads fills the scanner's whole buffer, which it searches again after every read.
type fullReads struct{ io.Reader }

func (r fullReads) Read(p []byte) (int, error) {
	n, err := io.ReadFull(r.Reader, p)
	if errors.Is(err, io.ErrUnexpectedEOF) {
		err = io.EOF
	}
	return n, err
}

// index returns the numbers of the lines that are not blank.
func (f *lineFile) index() (numbers []int32, err error) {
	for f.restart(); f.scanner.Scan(); {
		if f.current++; f.current == math.MaxInt32 {
			return nil, fmt.Errorf("over the limit of %d lines", f.current)
		}
		if strings.TrimSpace(f.scanner.Text()) != "" {
			numbers = append(numbers, f.current)
		}
	}
	if errors.Is(f.scanner.Err(), bufio.ErrTooLong) {
		return nil, fmt.Errorf("line %d is over the limit of %d MiB", f.current+1, maxLineBytes>>20)
	}
	defer f.restart()
	return numbers, f.scanner.Err()
}

func (f *lineFile) line(number int32) (string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if number < f.current {
		f.restart()
	}
	for ; f.current < number; f.current++ {
		if !f.scanner.Scan() {
			return "", errors.Join(errors.New("the file changed while it was read"), f.scanner.Err())
		}
	}
	return f.scanner.Text(), nil
}
