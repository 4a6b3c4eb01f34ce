package consensus

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/internal/agreement"
	"github.com/tocsin/tocsin/signing"
)

// step gives the rules an event and starts whatever they then ask for. It does nothing once the epoch has ended.
// The event runs under the replica's mu.
func (e *epoch) step(event func(*agreement.Member)) {
	e.r.mu.Lock()
	defer e.r.mu.Unlock()
	if e.ctx.Err() == nil {
		e.rules.Advance(time.Since(e.started))
		event(e.rules)
		e.react()
	}
}

// react needs mu. Peers are told only after mu is released, so readers see a lock before any peer can count its commit.
func (e *epoch) react() {
	r, rules, o := e.r, e.rules, e.ordering.Load()
	for slot := 1; slot < len(e.toTell); slot++ {
		if rules.HasNews(slot) {
			e.toTell[slot].raise()
		}
	}
	if rules.MustSync() {
		e.toSync.raise()
	}
	if rules.Closed() {
		e.toSucceed.raise()
	}
	if e.stepped != nil {
		close(e.stepped)
		e.stepped = nil
	}
	for _, accusation := range rules.Accusations() {
		e.accuse(accusation)
	}
	if delay := rules.Alarm(); delay > 0 && e.alarm == nil {
		e.alarm = time.AfterFunc(delay, func() { e.step((*agreement.Member).Wake) })
	} else if delay > 0 {
		e.alarm.Reset(delay)
	}
	reached := rules.Certified()
	certified := reached.Size > r.certificate.Size && reached.Size <= r.store.Head().Size
	if certified {
		r.certificate = certificate{reached, e.roster.Roster}
		e.timeRequestsSoon()
	}
	o.review()
	switch shown := r.View(); {
	case r.starting:
	case certified || shown.Leader != e.leader() || shown.CanOrder != (rules.CanOrder() && shown.Fault == nil):
		r.publishView()
	case shown.Required != rules.Required():
		r.publishLock()
	}
}

// leader needs mu.
func (e *epoch) leader() int {
	if e.roster.HasViews() {
		return e.rules.Leader()
	}
	return e.ordering.Load().leader
}

func (e *epoch) sign(statement agreement.Statement) []byte {
	if e.key == nil {
		return nil
	}
	return e.roster.Sign(e.key, e.slot, statement)
}

// holds takes a failed read for an erased record. The store reports its own failures.
func (e *epoch) holds(ledger signing.Tree) (holds, erased bool) {
	holds, err := e.r.store.Holds(ledger)
	return holds, !holds && (err != nil || ledger.Size <= e.r.store.Head().Floor)
}

// keepPromises stores what the rules have decided, and so lets them sign what rests on it.
func (e *epoch) keepPromises() {
	r := e.r
	for e.toSync.wait(e.ctx) {
		var before, promise agreement.Promise
		var due bool
		e.step(func(rules *agreement.Member) {
			before = r.promised
			promise, due = rules.Unsynced()
		})
		if !due {
			continue
		}
		// The store reports its own failures, and then ends the epoch.
		if e.store(before, promise) != nil {
			return
		}
		r.mu.Lock()
		r.promised = promise
		r.dropLostCertificate()
		r.mu.Unlock()
		e.step(func(rules *agreement.Member) {
			e.noteChange(before, promise)
			rules.Synced(promise)
		})
		if promise.Cuts() != before.Cuts() && e.startOrdering(promise.Running) != nil {
			return
		}
	}
}

func (e *epoch) store(before, promise agreement.Promise) error {
	r := e.r
	if promise.Lock != before.Lock {
		if err := r.promise(metaLock, promise.Lock.Wire); err != nil {
			return err
		}
	}
	switch {
	case promise.Views == before.Views:
		return nil
	case promise.Cuts() == before.Cuts():
		return r.promise(metaViews, promise.Encode())
	}
	views, err := proto.Marshal(promise.Encode())
	if err != nil {
		return r.store.Condemn("the promises of a view change cannot be encoded: %v", err)
	}
	e.ordering.Load().stop()
	return r.ledger.StartView(promise.Running.Base, r.tip().Certificate.GetSize(), map[string][]byte{metaViews: views})
}

// noteChange needs mu.
func (e *epoch) noteChange(before, promise agreement.Promise) {
	logger := e.r.config.Logger
	if cause := e.rules.Objection(before.Target); cause != "" && promise.Wish > before.Wish {
		e.r.metrics.objections.WithLabelValues(string(cause)).Inc()
		logger.Info("asking for another leader", "epoch", e.roster.Epoch, "view", before.Target, "leader", e.roster.LeaderOf(before.Target), "cause", cause)
	}
	if start := promise.Running; start.View != before.Running.View {
		e.r.metrics.views.Inc()
		logger.Info("view started", "epoch", e.roster.Epoch, "view", start.View, "leader", e.roster.LeaderOf(start.View), "base", start.Base.Size, "first", start.First)
	} else if promise.Cuts() != before.Cuts() {
		logger.Warn("withdrawn from the view: a quorum has signed another ledger than this broker's", "epoch", e.roster.Epoch, "view", start.View)
	}
}
