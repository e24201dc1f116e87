package report

import (
	"bytes"

	"qtool/internal/export"
	"qtool/internal/numsuite/metrics"
)

// Folder holds a command's reports on the models of an export.
type Folder struct {
	Models []Model `json:"models"`
	// Generation is nil unless the export generates text.
	Generation *metrics.Language `json:"generation"`
	// Verdict and Next are quantize's on the whole folder, with the command that it suggests.
	Verdict *metrics.Verdict `json:"folder_verdict,omitempty"`
	Next    string           `json:"next,omitempty"`
}

// Model is the report on one of them.
type Model struct {
	Path   string      `json:"path"`
	Role   export.Role `json:"role"`
	Report any         `json:"report"`
}

// MarshalJSON starts with the keys of the last report, which is of the model that gives the folder's outputs.
// Whatever reads the report on a lone model can then read a folder's.
func (f Folder) MarshalJSON() ([]byte, error) {
	type fields Folder
	var last, own bytes.Buffer
	if err := JSON(&last, f.Models[len(f.Models)-1].Report); err != nil {
		return nil, err
	}
	if err := JSON(&own, fields(f)); err != nil {
		return nil, err
	}
	members := [][]byte{bytes.TrimSuffix(last.Bytes(), []byte("}\n")), bytes.TrimPrefix(own.Bytes(), []byte("{"))}
	return bytes.Join(members, []byte(",")), nil
}
