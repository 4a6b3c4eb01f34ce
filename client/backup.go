package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/signing"
)

// leastExportBytes must come within each timeout, or a broker could trickle for ever.
const leastExportBytes = 64 << 10

// Export copies one broker's backup of the ledger to w. The client's key must be an admin's
// or a ledger auditor's. Unlike all else here it rests on a single broker and needs no
// quorum: verify the result with consensus.OpenArchive, as `tocsin backup` does.
func (c *Client) Export(ctx context.Context, slot int, w io.Writer) error {
	if c.options.Key == nil || slot < 1 {
		return failure(ErrInvalid, "a backup needs a key and a slot")
	}
	broker, err := c.connection(slot)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(c.options.Timeout, func() { cancel(errNoAnswer) })
	defer silence.Stop()
	failed := func(err error) error {
		if status.Code(err) == codes.PermissionDenied {
			return &Error{ErrRefused, "not_permitted", fmt.Sprintf("slot %d: %s", slot, brief(err))}
		}
		if cause := context.Cause(ctx); cause != nil {
			err = cause
		}
		return failure(ErrUnavailable, "slot %d: %s", slot, brief(err))
	}
	stream, err := api.NewBackupClient(broker.grpc).Export(ctx)
	if err == nil {
		err = c.admit(slot, stream)
	}
	if err != nil {
		return failed(err)
	}
	roster, _ := c.trust.current()
	// If Send fails, Recv says why.
	_ = stream.Send(signing.RequestExport(c.options.Key, roster.Member(slot).TLSKey))
	for received, waited := 0, time.Duration(0); ; {
		began := time.Now()
		silence.Reset(c.options.Timeout - waited)
		reply, err := stream.Recv()
		silence.Stop()
		if received, waited = received+len(reply.GetData()), waited+time.Since(began); received >= leastExportBytes {
			received, waited = 0, 0
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return failed(err)
		}
		if _, err := w.Write(reply.Data); err != nil {
			return err
		}
	}
}
