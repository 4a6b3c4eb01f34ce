package backup

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/tocsin/tocsin/signing"
)

const downloadStepBytes = 1 << 20

// An Export writes a backup that is not trusted yet.
type Export func(context.Context, io.Writer) error

// download verifies a backup as it arrives, so that a broker cannot fill the disk with what no quorum has certified.
func download(ctx context.Context, cluster *signing.Cluster, file *os.File, export Export) (Summary, error) {
	ctx, cancel := context.WithCancel(ctx)
	in, out := io.Pipe()
	exported := make(chan struct{})
	go func() {
		defer close(exported)
		out.CloseWithError(export(ctx, out))
	}()
	content := &spool{file: file, source: in}
	summary, err := verify(cluster, file, content)
	cancel()
	in.Close()
	<-exported
	if content.err != nil && !errors.Is(content.err, io.EOF) {
		return Summary{}, content.err
	}
	return summary, err
}

// A spool is a file that grows from its source as far as it is read.
type spool struct {
	file   *os.File
	source io.Reader
	size   int64
	// err is why it has stopped growing.
	err error
}

func (s *spool) ReadAt(p []byte, offset int64) (int, error) {
	for s.err == nil && s.size < offset+int64(len(p)) {
		var copied int64
		// Hiding the file's ReadFrom keeps the source's errors from being reported as the file's.
		copied, s.err = io.CopyN(struct{ io.Writer }{s.file}, s.source, downloadStepBytes)
		s.size += copied
	}
	return s.file.ReadAt(p, offset)
}
