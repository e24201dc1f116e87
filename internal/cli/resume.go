package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"qtool/internal/atomicfile"
	"qtool/internal/prepare"
	"qtool/internal/text"
)

// recordEvery is the most work that a kill should lose. A record takes about as long as writing the codes once more.
const recordEvery = 20 * time.Second

// resumable runs work with a journal beside the output, which stays only if the work fails. The models of a folder
// share the folder's.
func (f *saveFlags) resumable(cmd *cobra.Command, work func() error) error {
	if f.journal.Folder != "" || atomicfile.IsStream(f.output) {
		return work()
	}
	target := atomicfile.Target(f.output)
	folder := filepath.Join(filepath.Dir(target), "."+filepath.Base(target)+".resume")
	f.journal = prepare.Journal{Folder: folder, Every: recordEvery, Resumed: func(weights int) {
		printLines(cmd.ErrOrStderr(), fmt.Sprintf("Resuming with %s from %s", text.Count(weights, "rounded weight"), folder))
	}}
	err := work()
	if exit, ok := errors.AsType[exitError](err); err != nil && (!ok || exit.status != exitMissed) {
		return err
	}
	if _, absent := os.Lstat(folder); absent != nil {
		return err
	}
	return errors.Join(err, os.RemoveAll(folder))
}
