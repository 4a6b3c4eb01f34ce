package publish

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/internal/display"
	"github.com/tocsin/tocsin/internal/exactjson"
)

// A Report says what became of each row, and keeps the receipts.
type Report struct {
	out      *bufio.Writer
	asJSON   bool
	single   bool
	progress *progressbar.ProgressBar

	receiptFile *os.File
	receipts    *bufio.Writer
	writeErr    error

	rows, failed int
	firstFailure error
	anyUnknown   bool
	runs         []outcomeRun
}

// An outcomeRun is consecutive rows that ended alike.
type outcomeRun struct {
	outcome                 client.Outcome
	cause                   string
	rows                    int
	firstLine, lastLine     int
	firstOffset, lastOffset uint64
}

type outcomeLine struct {
	Line    int            `json:"line,omitempty"`
	Outcome client.Outcome `json:"outcome"`
	Channel string         `json:"channel"`
	Service string         `json:"service"`
	Type    string         `json:"type"`
	Subtype string         `json:"subtype,omitempty"`
	ID      string         `json:"id,omitempty"`
	Offset  uint64         `json:"offset,omitempty"`
	Time    time.Time      `json:"time,omitzero"`
	Reason  string         `json:"reason,omitempty"`
	Error   string         `json:"error,omitempty"`
}

// ReportOptions say where a report goes.
type ReportOptions struct {
	Stdout, Stderr io.Writer
	// JSON prints a line for each row, in place of a summary.
	JSON bool
	// Single words the summary for one notification, not a file.
	Single bool
	// Receipts names a file to append them to.
	Receipts string
}

// ErrReceiptsAreInput refuses to write receipts into the file being published.
var ErrReceiptsAreInput = errors.New("--receipts names the input file")

// NewReport starts a report. The caller finishes it.
func NewReport(options ReportOptions, input *Input) (*Report, error) {
	r := &Report{out: bufio.NewWriter(options.Stdout), single: options.Single, asJSON: options.JSON}
	if options.Receipts != "" {
		if err := r.openReceipts(options.Receipts, input.source); err != nil {
			return nil, fmt.Errorf("%w; nothing was published", err)
		}
	}
	linesOnScreen := r.asJSON && display.IsTerminal(options.Stdout)
	if !r.single && input.total != 0 && !linesOnScreen && display.IsTerminal(options.Stderr) {
		r.progress = progressbar.NewOptions(input.total,
			progressbar.OptionSetWriter(options.Stderr), progressbar.OptionSetDescription("publishing"),
			progressbar.OptionShowCount(), progressbar.OptionShowIts(), progressbar.OptionSetItsString("rows"),
			progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionSetRenderBlankState(true), progressbar.OptionClearOnFinish())
	}
	return r, nil
}

// openReceipts appends, because a receipt that is overwritten cannot be had again.
func (r *Report) openReceipts(path string, source os.FileInfo) (err error) {
	existing, _ := os.Stat(path)
	if os.SameFile(existing, source) {
		return ErrReceiptsAreInput
	}
	r.receiptFile, err = OpenLines(path)
	r.receipts = bufio.NewWriterSize(r.receiptFile, 256<<10)
	return err
}

func (r *Report) add(row row, result client.Result, err error) {
	r.rows++
	if r.progress != nil {
		_ = r.progress.Add(1)
	}
	cause, reason := "", ""
	if err != nil {
		r.failed++
		r.anyUnknown = r.anyUnknown || result.Outcome == client.Unknown
		if cause = err.Error(); errors.Is(err, context.Canceled) {
			cause = ""
		}
		if known := (*client.Error)(nil); errors.As(err, &known) {
			reason = known.Reason
		}
		if r.firstFailure == nil && cause != "" {
			r.firstFailure = err
		}
	} else if r.receipts != nil {
		r.writeErr = cmp.Or(r.writeErr, r.keepReceipt(result))
	}
	if r.asJSON {
		n := row.checked.Notification()
		r.writeErr = cmp.Or(r.writeErr, exactjson.Print(r.out, outcomeLine{
			row.line, result.Outcome, cmp.Or(n.Channel, client.DefaultChannel), n.Service, n.Type, n.Subtype, n.ID,
			result.Offset, result.Time.UTC(), reason, cause,
		}))
		return
	}
	if last := len(r.runs) - 1; last < 0 || r.runs[last].outcome != result.Outcome || r.runs[last].cause != cause {
		r.runs = append(r.runs, outcomeRun{outcome: result.Outcome, cause: cause, firstLine: row.line, firstOffset: result.Offset})
	}
	run := &r.runs[len(r.runs)-1]
	run.rows, run.lastLine, run.lastOffset = run.rows+1, row.line, result.Offset
}

func (r *Report) keepReceipt(result client.Result) error {
	receipt, err := result.Receipt()
	if err != nil {
		return err
	}
	return exactjson.Print(r.receipts, receipt)
}

// flush writes receipts first, so that whoever sees an outcome finds its receipt.
func (r *Report) flush() {
	if r.receipts != nil {
		r.writeErr = cmp.Or(r.writeErr, r.receipts.Flush())
	}
	r.writeErr = cmp.Or(r.writeErr, r.out.Flush())
}

// Finish prints the summary and syncs the receipts. It fails if any row did.
func (r *Report) Finish() error {
	if r.progress != nil {
		_ = r.progress.Finish()
	}
	for _, run := range r.runs {
		switch {
		case !r.single:
			fmt.Fprintln(r.out, display.Printable(run.String()))
		case run.outcome == client.Accepted:
			fmt.Fprintf(r.out, "published at offset %d\n", run.firstOffset)
		case run.outcome == client.Duplicate:
			fmt.Fprintf(r.out, "duplicate: already published at offset %d\n", run.firstOffset)
		}
	}
	if r.rows == 0 && !r.asJSON {
		fmt.Fprintln(r.out, "published 0 rows")
	}
	r.flush()
	if r.receiptFile != nil {
		r.writeErr = cmp.Or(r.writeErr, CloseLines(r.receiptFile))
	}
	if r.writeErr != nil {
		r.writeErr = fmt.Errorf("the outcomes or receipts are incomplete: %w", r.writeErr)
	}
	return errors.Join(r.failure(), r.writeErr)
}

func (r *Report) failure() error {
	if r.failed == 0 {
		return nil
	}
	message := display.Printable(cmp.Or(r.firstFailure, errors.New("interrupted")).Error())
	if !r.single {
		message = fmt.Sprintf("%d of %s published: %s", r.rows-r.failed, display.Count(r.rows, "row"), message)
	}
	if r.anyUnknown {
		message += "\nWhat is unknown may yet be delivered. Sending it again is safe only if it had an id (see --id)."
	}
	return errors.New(message)
}

func (run outcomeRun) String() string {
	span := func(noun string, first, last any) string {
		if run.rows == 1 {
			return fmt.Sprintf("%s %d", noun, first)
		}
		return fmt.Sprintf("%ss %d to %d", noun, first, last)
	}
	text := display.Count(run.rows, "row") + ", " + span("line", run.firstLine, run.lastLine)
	switch {
	case run.outcome == client.Accepted:
		return "published " + text + ", at " + span("offset", run.firstOffset, run.lastOffset)
	case run.outcome == client.Duplicate:
		return "duplicate " + text + ": already published"
	case run.cause == "":
		return string(run.outcome) + " " + text
	default:
		return string(run.outcome) + " " + text + ": " + strings.TrimPrefix(run.cause, string(run.outcome)+": ")
	}
}
