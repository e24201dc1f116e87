package dataset

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"
)

var errNoLabel = errors.New("no label")

// The headings that pick a table's columns. Without them, names come first and labels last.
var (
	nameHeadings  = []string{"file", "filename", "file_name", "path", "image", "name"}
	labelHeadings = []string{"label", "class", "target"}
)

func readLabelTable(file string) (rows []namedLabel, named bool, err error) {
	content, err := ReadTextFile(file)
	if err != nil {
		return nil, false, err
	}
	return parseLabelTable(content)
}

// parseLabelTable passes over titles, up to the heading of the labels or else the first label.
// A row lost that way is missed later.
func parseLabelTable(content []byte) (rows []namedLabel, named bool, err error) {
	content = bytes.ReplaceAll(bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	r := csv.NewReader(bytes.NewReader(content))
	r.Comma, r.FieldsPerRecord, r.LazyQuotes = delimiter(content), -1, true
	nameColumn, labelColumn := 0, -1
	for {
		record, err := readRecord(r)
		switch {
		case errors.Is(err, io.EOF) && rows == nil:
			return nil, false, errors.New("holds no labels: want rows of a file name and a class number")
		case errors.Is(err, io.EOF):
			return rows, named, nil
		case err != nil:
			return nil, false, err
		}
		column := labelColumn
		if column < 0 {
			column = len(record) - 1
		}
		row, ok := parseLabelRow(record, nameColumn, column)
		switch line, _ := r.FieldPos(0); {
		case ok && labelColumn < 0 && len(record) > 2:
			return nil, false, fmt.Errorf("line %d has %d columns; head two of them \"file\" and \"label\"", line, len(record))
		case ok:
			rows, named, labelColumn = append(rows, row), column != nameColumn, column
		case rows != nil || labelColumn >= 0:
			return nil, false, fmt.Errorf("line %d: %q has no class number in column %d", line, strings.Join(record, string(r.Comma)), column+1)
		default:
			nameColumn, labelColumn = max(findHeading(record, nameHeadings), 0), findHeading(record, labelHeadings)
		}
	}
}

// delimiter returns the separator that is on the most lines.
func delimiter(content []byte) rune {
	best, most := ',', 0
	for _, r := range "\t;, " {
		lines := 0
		for line := range bytes.Lines(content) {
			if bytes.ContainsRune(bytes.Trim(line, " \n"), r) {
				lines++
			}
		}
		// Spaces are in titles and names too, so they separate only where nothing else does.
		if lines > most && (r != ' ' || most == 0) {
			best, most = r, lines
		}
	}
	return best
}

// readRecord returns the next record that is not blank, without spaces around fields or empty fields at its end.
func readRecord(r *csv.Reader) ([]string, error) {
	for {
		record, err := r.Read()
		if err != nil {
			return nil, err
		}
		end := 0
		for i := range record {
			if record[i] = strings.TrimSpace(record[i]); record[i] != "" {
				end = i + 1
			}
		}
		if end > 0 {
			return record[:end], nil
		}
	}
}

func parseLabelRow(record []string, nameColumn, labelColumn int) (row namedLabel, ok bool) {
	if max(nameColumn, labelColumn) >= len(record) {
		return row, false
	}
	v, err := strconv.ParseFloat(record[labelColumn], 64)
	row.name = norm.NFC.String(path.Clean(strings.ReplaceAll(record[nameColumn], `\`, "/")))
	row.class, ok = class(v)
	return row, ok && err == nil
}

func findHeading(record, headings []string) int {
	return slices.IndexFunc(record, func(field string) bool { return slices.Contains(headings, strings.ToLower(field)) })
}
