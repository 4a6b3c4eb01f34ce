package fileinput

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/internal/spelling"
)

// Rows go from reading to checking in lots, each of which ends at the first of these.
const (
	lotRows  = 256
	lotBytes = 256 << 10
)

// A placedRow has been read, and is yet to be checked.
type placedRow struct {
	Row
	place piece
}

// Check reads all remaining rows and counts them. It also finds an id that two different rows share,
// unless bad rows are set aside: the later is then left to end as a conflict.
func (r *Reader) Check() (rows int, err error) { return r.CheckEach(func(int, client.Checked) {}) }

// CheckEach is [Reader.Check], and hands over each row with its line, so that the input need not be read again.
// Rows are checked while later ones are read, so visit is called from another goroutine, in order, until CheckEach returns.
func (r *Reader) CheckEach(visit func(line int, checked client.Checked)) (rows int, err error) {
	c := checker{visit: visit}
	if r.builder.SetAside == nil {
		c.ids = map[[sha256.Size]byte]idUse{}
	}
	lots, ended := make(chan []placedRow, 2), make(chan struct{})
	var fault error
	go func() {
		defer close(ended)
		fault = c.checkAll(lots)
	}()
	r.readLots(lots, ended)
	// A fault that the checker found lies before any that ended the reading.
	if <-ended; fault != nil {
		r.err = fault
	} else if errors.Is(r.err, io.EOF) {
		return c.rows, nil
	}
	return c.rows, r.err
}

// readLots closes lots when reading fails, at the end of the input, or when nobody takes them any more.
func (r *Reader) readLots(lots chan<- []placedRow, unwanted <-chan struct{}) {
	defer close(lots)
	judge := func(client.Notification) error { return nil }
	if r.builder.SetAside != nil {
		// A row is set aside with its text, which is gone once the next has been read.
		judge = validate
	}
	for r.err == nil {
		lot := make([]placedRow, 0, lotRows)
		for bytes := 0; len(lot) < lotRows && bytes < lotBytes; {
			row, err := r.next(judge)
			if err != nil {
				break
			}
			place, size := r.source.origin()
			lot, bytes = append(lot, placedRow{row, place}), bytes+size
		}
		select {
		case lots <- lot:
		case <-unwanted:
			return
		}
	}
}

type checker struct {
	visit func(int, client.Checked)
	rows  int
	// ids is nil if they may repeat.
	ids map[[sha256.Size]byte]idUse
}

type idUse struct {
	line    int
	content [sha256.Size]byte
}

func (c *checker) checkAll(lots <-chan []placedRow) error {
	for lot := range lots {
		for i := range lot {
			row := &lot[i]
			checked, err := row.Notification.Checked()
			if err != nil {
				return row.place.fault(withoutKind(err))
			}
			if err := c.checkID(&row.Row); err != nil {
				return &Error{Line: row.Line, Err: err}
			}
			c.visit(row.Line, checked)
			c.rows++
		}
	}
	return nil
}

func (c *checker) checkID(row *Row) error {
	n := &row.Notification
	if n.ID == "" || c.ids == nil {
		return nil
	}
	encoded, err := n.MarshalJSON()
	if err != nil {
		return err
	}
	id, content := sha256.Sum256([]byte(n.Channel+"\x00"+n.ID)), sha256.Sum256(encoded)
	if earlier, seen := c.ids[id]; !seen {
		c.ids[id] = idUse{row.Line, content}
	} else if earlier.content != content {
		return fmt.Errorf("the id %s is also on line %d, with other content: if these are not ids, say --map id=", spelling.Quote(n.ID), earlier.line)
	}
	return nil
}
