package tune

import (
	"fmt"

	"qtool/internal/dataset"
)

// fewestSamples leaves two to fit on and one to check.
const fewestSamples = 3

// split holds out every third sample, up to a limit if that is not 0. It returns the positions of those too.
func split(data *dataset.Set, limit int) (fit, held *dataset.Set, positions []int, err error) {
	n := data.Len()
	if n < fewestSamples {
		return nil, nil, nil, fmt.Errorf("at least %d samples are needed, so that some can be held out; the data has %d", fewestSamples, n)
	}
	count := n / 3
	if limit > 0 {
		count = min(count, limit)
	}
	var rest []int
	for i := range n {
		if k := len(positions); k < count && i == (2*k+1)*n/(2*count) {
			positions = append(positions, i)
		} else {
			rest = append(rest, i)
		}
	}
	return data.Select(rest), data.Select(positions), positions, nil
}
