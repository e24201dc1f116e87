package dataset

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/text/unicode/norm"

	"qtool/internal/tensor"
)

// ReadLabels returns, for each sample of data, the class of each row of its batch. The file is an array with a label
// for each row of the data, or a table of labels, either alone and in the data's order or beside file names.
// Or it is a folder that holds the data in one folder for each class.
func ReadLabels(file string, data *Set) ([][]int64, error) {
	read := tableLabels
	if isArchive(file) {
		read = arrayLabels
	}
	if isDir(file) {
		read = folderLabels
	}
	labels, err := read(file, data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return labels, nil
}

func arrayLabels(file string, data *Set) ([][]int64, error) {
	t, err := readLoneArray(file)
	if err != nil {
		return nil, err
	}
	classes := make([]int64, t.Len())
	for i, v := range tensor.Data[float64](tensor.Cast(t, tensor.Float64)) {
		var whole bool
		if classes[i], whole = class(v); !whole {
			return nil, fmt.Errorf("label %d is %v, and labels are class numbers", i, v)
		}
	}
	return labelsInOrder(classes, data)
}

// folderLabels numbers the folders in dir in the order of their names, as torchvision does, unless all are numbers.
func folderLabels(dir string, data *Set) ([][]int64, error) {
	files, err := listFiles(dir)
	if err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	places, numbers := map[string]int64{}, map[string]int64{}
	for _, entry := range entries {
		if name := entry.Name(); !isHidden(name) && isDir(filepath.Join(dir, name)) {
			places[name] = int64(len(places))
			if number, err := strconv.ParseUint(name, 10, 31); err == nil {
				numbers[name] = int64(number)
			}
		}
	}
	if len(places) < 2 || data.source.files == nil {
		return nil, errors.New("labels by folder need the data's files in two or more folders, one for each class")
	}
	if len(numbers) == len(places) {
		places = numbers
	}
	var rows []namedLabel
	for _, file := range files {
		inner, _ := filepath.Rel(dir, file) // file is under dir
		if folder, _, nested := strings.Cut(filepath.ToSlash(inner), "/"); nested {
			rows = append(rows, namedLabel{norm.NFC.String(filepath.ToSlash(inner)), places[folder]})
		}
	}
	return labelsByName(rows, data)
}

func class(v float64) (int64, bool) { return int64(v), v == math.Trunc(v) && math.Abs(v) < 1<<53 }

// labelsInOrder deals out a label a row. Where each row is a whole feed, it may hold a batch and take more.
func labelsInOrder(classes []int64, data *Set) ([][]int64, error) {
	each := 1
	if len(classes) != data.source.rows && data.source.batch == 1 && data.Len() > 0 {
		feed, err := data.Read(0)
		if err != nil {
			return nil, err
		}
		if len(feed) > 0 && feed[0].Rank() > 0 {
			each = feed[0].Shape[0]
		}
	}
	if len(classes) != data.source.rows*each {
		return nil, fmt.Errorf("holds %d labels, and %s has %d rows", len(classes), data.source.path, data.source.rows*each)
	}
	labels := make([][]int64, data.Len())
	for i := range labels {
		first, count := data.Rows(i)
		labels[i] = classes[first*each : (first+count)*each]
	}
	return labels, nil
}

// namedLabel is a row of a table. Its name has forward slashes and composed accents, which macOS takes apart.
type namedLabel struct {
	name  string
	class int64
}

func tableLabels(file string, data *Set) ([][]int64, error) {
	rows, named, err := readLabelTable(file)
	if err != nil {
		return nil, err
	}
	if named {
		return labelsByName(rows, data)
	}
	classes := make([]int64, len(rows))
	for i, row := range rows {
		classes[i] = row.class
	}
	return labelsInOrder(classes, data)
}

// labelsByName finds each file's label. Rows that are not files go by their number, counting from 0.
func labelsByName(rows []namedLabel, data *Set) ([][]int64, error) {
	byBase := map[string][]namedLabel{}
	for _, row := range rows {
		byBase[path.Base(row.name)] = append(byBase[path.Base(row.name)], row)
	}
	labels := make([][]int64, data.Len())
	for i := range labels {
		first, count := data.Rows(i)
		for row := first; row < first+count; row++ {
			name := "row " + strconv.Itoa(row)
			full := "/" + strconv.Itoa(row)
			if data.source.files != nil {
				var err error
				name = data.source.files[row]
				if full, err = filepath.Abs(name); err != nil {
					return nil, err
				}
			}
			class, err := labelOf(norm.NFC.String(filepath.ToSlash(full)), byBase)
			if err != nil {
				return nil, fmt.Errorf("%w for %s", err, name)
			}
			labels[i] = append(labels[i], class)
		}
	}
	return labels, nil
}

// labelOf takes the row with the longest name that ends the path, with or else without its extension.
func labelOf(full string, byBase map[string][]namedLabel) (int64, error) {
	for _, full := range []string{full, strings.TrimSuffix(full, path.Ext(full))} {
		var best, rival namedLabel
		for _, row := range byBase[path.Base(full)] {
			switch {
			case !strings.HasSuffix(full, "/"+strings.TrimPrefix(row.name, "/")):
			case len(row.name) > len(best.name):
				best, rival = row, row
			case len(row.name) == len(best.name) && row.class != best.class:
				rival = row
			}
		}
		if best.class != rival.class {
			return 0, fmt.Errorf("both %d and %d are given", best.class, rival.class)
		}
		if best.name != "" {
			return best.class, nil
		}
	}
	return 0, errNoLabel
}
