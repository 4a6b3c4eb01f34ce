package publish

import (
	"context"
	"io"
	"sync"

	"github.com/tocsin/tocsin/client"
)

const (
	// maxKeptBytes bounds the rows that wait between the check and sending. An input with more is read again.
	maxKeptBytes = 128 << 20
	// rowBytes stands for what is kept beside each row, however short.
	rowBytes = 64
)

// keptRows holds either all the rows of a check or none.
type keptRows struct {
	// mu is for the check, in which one goroutine may add while another drops.
	mu      sync.Mutex
	rows    []row
	room    int
	dropped bool
}

func (k *keptRows) add(line int, checked client.Checked) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.room -= checked.Size() + rowBytes; k.room < 0 || k.dropped {
		k.rows, k.dropped = nil, true
	} else {
		k.rows = append(k.rows, row{line, checked})
	}
}

func (k *keptRows) drop() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.rows, k.dropped = nil, true
}

// take gives up the first row. It fails when ctx ends, as reading would.
func (k *keptRows) take(ctx context.Context) (first row, err error) {
	if len(k.rows) == 0 {
		return row{}, io.EOF
	} else if ctx.Err() != nil {
		return row{}, context.Cause(ctx)
	}
	first, k.rows[0] = k.rows[0], row{}
	k.rows = k.rows[1:]
	return first, nil
}
