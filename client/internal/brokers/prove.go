package brokers

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/internal/wait"
)

// A Proven record is in the certified ledger, as its receipt shows.
type Proven struct {
	Record  *api.Record
	Receipt *api.Receipt
}

// Prove fetches the receipt of the record at an index, which holds a request's body. A receipt speaks
// for itself, so every slot is asked, and the first true answer is enough.
func (c *Set) Prove(ctx context.Context, index uint64, body []byte) (Proven, error) {
	c.mu.Lock()
	last := c.lastProven
	c.mu.Unlock()
	if last.Record != nil && bytes.Equal(last.Record.Body, body) {
		return last, nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	type answer struct {
		Proven
		err error
	}
	slots := c.Slots()
	answers := make(chan answer, slots)
	for slot := 1; slot <= slots; slot++ {
		ask := func() {
			proven, err := c.proveAt(ctx, slot, index, body)
			for began := time.Now(); err != nil && c.ctx.Err() == nil && wait.Sleep(ctx, RetryDelay(began)); {
				proven, err = c.proveAt(ctx, slot, index, body)
			}
			if err != nil {
				err = fmt.Errorf("slot %d: %s", slot, Brief(err))
			}
			answers <- answer{proven, err}
		}
		if !c.Spawn(ask) {
			return Proven{}, failure.ErrClosed
		}
	}
	var causes []string
	for range slots {
		got := <-answers
		if got.err == nil {
			c.mu.Lock()
			c.lastProven = got.Proven
			c.mu.Unlock()
			return got.Proven, nil
		}
		causes = append(causes, got.err.Error())
	}
	slices.Sort(causes)
	return Proven{}, failure.New(failure.ErrUnavailable, "no broker gives the receipt (%s)", strings.Join(causes, "; "))
}

func (c *Set) proveAt(ctx context.Context, slot int, index uint64, body []byte) (Proven, error) {
	broker, err := c.Connection(slot)
	if err != nil {
		return Proven{}, err
	}
	hash := sha256.Sum256(body)
	offered, err := api.NewProverClient(broker.grpc).Prove(ctx, &api.ProveRequest{Record: index, RequestHash: hash[:]})
	if err != nil {
		return Proven{}, err
	}
	roster, err := c.Trust.Learn(offered.Roster)
	if err == nil {
		err = c.Trust.CheckDelegation(roster)
	}
	if err != nil {
		return Proven{}, err
	}
	record, receipt, err := c.Trust.Certify(roster, offered)
	if err == nil && !bytes.Equal(record.Body, body) {
		err = errors.New("its receipt is for another request")
	}
	return Proven{record, receipt}, err
}
