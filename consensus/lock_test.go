package consensus_test

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/internal/testkit"
)

func TestAFolderThatCannotBeWrittenIsNotBlamedOnAnotherBroker(t *testing.T) {
	dir := t.TempDir()
	// Root may write in any folder, but nobody can make a file where a folder has its name.
	for _, name := range []string{"ledger", "lock"} {
		testkit.Check(t, os.Mkdir(filepath.Join(dir, name), 0o700))
	}
	testkit.WantError(t, consensus.ExportDir(t.Context(), nil, dir, io.Discard), "be writable")
}
