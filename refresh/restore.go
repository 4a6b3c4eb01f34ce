package refresh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"google.golang.org/grpc"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/signing"
)

const seedPartBytes = 128 << 10

// origin is the zero value unless the credentials are for a restore.
func (r *Refresher) origin() signing.Origin {
	if origin := r.config.Credentials.Origin; origin != nil {
		return *origin
	}
	return signing.Origin{}
}

func (r *Refresher) restoring() bool { return r.roster == nil && r.config.Credentials.Origin != nil }

func (r *Refresher) checkBackup() error {
	if _, err := os.Stat(r.config.Backup); err != nil {
		return fmt.Errorf(`these credentials restore a backup, which the setting "backup" must name: %w`, err)
	}
	return nil
}

// seed sends the backup to a founding broker, which verifies it.
func (r *Refresher) seed(b *broker) {
	want := r.origin().Size
	switch held := b.reply.Certified; {
	case held == want:
		b.preparation.caughtUp = true
		r.wakeAt(r.awake)
		r.emit(Event{Kind: CaughtUp, Slot: b.Slot, Instance: b.Name})
		return
	case held != 0:
		b.problem = fmt.Sprintf("%s has %d records, and the credentials are for a backup of %d", r.config.Backup, held, want)
		return
	}
	if b.reply.Size > b.preparation.seeded {
		b.preparation.seeded, b.progress.gained = b.reply.Size, r.awake
	}
	if !r.due(&b.seeding) {
		return
	}
	control, path, delegation := b.control, r.config.Backup, r.config.Credentials.Delegation.Signed
	// A large backup takes as long as it takes. A broker that makes no progress is given up all the same.
	r.start(&b.seeding, pacing{longestTimeout, r.timeouts.Poll, r.timeouts.Dead}, func(ctx context.Context) error {
		return control.Call(func(connection grpc.ClientConnInterface) error {
			return sendBackup(ctx, peerapi.NewControlClient(connection), delegation, path)
		})
	}, func(err error) {
		// Only the next poll shows the result.
		b.seeding.notBefore = max(b.seeding.notBefore, r.awake+r.timeouts.Stall)
		if err != nil {
			r.config.Logger.Warn("a broker did not take the backup", "instance", b.Name, "error", words(err))
		}
	})
}

func sendBackup(ctx context.Context, control peerapi.ControlClient, delegation *api.SignedDelegation, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	stream, err := control.Seed(ctx)
	if err != nil {
		return err
	}
	for ; ; delegation = nil {
		part := make([]byte, seedPartBytes)
		n, err := file.Read(part)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		// If Send fails, the broker has answered, and the answer says why.
		if n == 0 || stream.Send(&peerapi.SeedRequest{Delegation: delegation, Data: part[:n]}) != nil {
			_, err := stream.CloseAndRecv()
			return err
		}
	}
}
