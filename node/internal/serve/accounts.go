package serve

import (
	"container/list"
	"maps"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/node/internal/state"
	"github.com/tocsin/tocsin/signing"
)

const (
	// maxWaitingBytes is one principal's share of a broker's queue, so that a flood leaves room for others.
	maxWaitingBytes = 16 << 20
	// maxQueueBytes is for all principals together. It stays below the replica's 64 MiB, which would turn away whoever came last.
	maxQueueBytes = 56 << 20
	// requestOverhead is what a waiting request counts for beside its size.
	requestOverhead = 4 << 10
	maxReaders      = 20_000
	// maxAnonymousReaders leaves room for readers with keys.
	maxAnonymousReaders = 15_000
)

// A bucket holds one second of a rate. It may run into debt, so a batch of any size gets through in its time.
type bucket struct{ limiter *rate.Limiter }

// spend takes n at a rate of perSecond, which is zero for no bound.
func (b *bucket) spend(now time.Time, perSecond, n int) {
	if perSecond == 0 {
		b.limiter = nil
		return
	}
	if b.limiter == nil || b.limiter.Burst() != perSecond {
		b.limiter = rate.NewLimiter(rate.Limit(perSecond), perSecond)
	}
	b.limiter.SetBurstAt(now, max(n, perSecond))
	b.limiter.ReserveN(now, n)
	b.limiter.SetBurstAt(now, perSecond)
}

// debt returns how long it is until anything more may be spent at that rate, if so much is promised already.
func (b *bucket) debt(now time.Time, perSecond, promised int) time.Duration {
	if perSecond == 0 {
		return 0
	}
	tokens := float64(perSecond)
	if b.limiter != nil && b.limiter.Burst() == perSecond {
		tokens = b.limiter.TokensAt(now)
	}
	return time.Duration(max(0, float64(1+promised)-tokens) / float64(perSecond) * float64(time.Second))
}

func (b *bucket) full(now time.Time) bool {
	return b.limiter == nil || b.limiter.TokensAt(now) >= float64(b.limiter.Burst())
}

// An allowance enforces the rate and the bandwidth of a [policy.Limits].
type allowance struct{ notifications, bytes bucket }

func (a *allowance) spend(now time.Time, limits policy.Limits, notifications, bytes int) {
	a.notifications.spend(now, limits.Rate, notifications)
	a.bytes.spend(now, limits.Bandwidth, bytes)
}

func (a *allowance) debt(now time.Time, limits policy.Limits, promised load) time.Duration {
	return max(a.notifications.debt(now, limits.Rate, promised.notifications), a.bytes.debt(now, limits.Bandwidth, promised.bytes))
}

// A load is what some requests will cost of an allowance.
type load struct{ notifications, bytes int }

func (l *load) add(request *signing.Request, times int) {
	l.notifications, l.bytes = l.notifications+times*notificationsIn(request), l.bytes+times*request.Size()
}

// An account is what one principal, or all unknown keys together, uses of this broker.
//
// A faulty broker can show the others any request that it has kept back, as often as it likes. So only a certified record is
// charged. A request that waits counts only while it does, and one that is ahead of its turn never against one that is in turn.
type account struct {
	allowance
	waiting, inTurn       load
	waitingBytes, readers int
	// line holds its waiting requests. The last is the first to give up its room.
	line list.List
}

// owes returns how long a request should wait for the rate. What others have only been promised makes
// for a short pause, since it may come to nothing, and the client holds back all its requests meanwhile.
func (a *account) owes(now time.Time, limits policy.Limits, progress state.Progress) time.Duration {
	promised := a.waiting
	if progress == state.InTurn {
		promised = a.inTurn
	}
	return max(a.debt(now, limits, load{}), min(a.debt(now, limits, promised), busyRetry))
}

// count adds a waiting request, or with -1 takes it out.
func (a *account) count(waiting *waitingRequest, times int) {
	a.waitingBytes += times * (requestOverhead + waiting.Size())
	if waiting.admittedAs != state.Recorded {
		a.waiting.add(waiting.Request, times)
	}
	if waiting.admittedAs == state.InTurn {
		a.inTurn.add(waiting.Request, times)
	}
}

type accounts struct {
	mu                    sync.Mutex
	byName                map[string]*account
	waitingBytes, readers int
}

func (a *accounts) init() { a.byName = map[string]*account{} }

func (a *accounts) of(principal string) *account {
	if strings.HasPrefix(principal, state.StrangerPrefix) {
		principal = state.StrangerPrefix
	}
	if a.byName[principal] == nil {
		a.byName[principal] = new(account)
	}
	return a.byName[principal]
}

// limitsOf exempts the refresher and admin commands, so that no policy can stop its own repair.
func limitsOf(current *state.State, principal string, request *signing.Request) (policy.Limits, bool) {
	limits := current.Context().Policy().Limits(current.Principal(principal))
	exempt := principal == state.RefresherPrincipal || request.Body.GetAdmin() != nil && state.IsAdmin(current.Principal(principal))
	return limits, !exempt && (limits.Rate > 0 || limits.Bandwidth > 0)
}

func notificationsIn(request *signing.Request) int {
	return max(1, int(request.Body.GetPublish().GetCount()))
}

// admit reserves room for a request, or says why not.
// One that is in turn gets extra room, since those that fill the queue may be waiting for it.
func (a *accounts) admit(current *state.State, waiting *waitingRequest) *api.Deferral {
	limits, limited := limitsOf(current, waiting.principal, waiting.Request)
	room, progress := maxWaitingBytes, waiting.admittedAs
	if progress == state.InTurn {
		room *= 2
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	account := a.of(waiting.principal)
	if account.waitingBytes >= room {
		return deferral(DeferBusy, busyRetry, "this principal has too many requests waiting")
	}
	if limited && progress != state.Recorded {
		if debt := account.owes(waiting.since, limits, progress); debt > 0 {
			return deferral(DeferRateLimited, debt, "this principal has used up the rate that the policy gives it")
		}
	}
	account.count(waiting, 1)
	a.waitingBytes += requestOverhead + waiting.Size()
	return nil
}

// lineUp takes an admitted request, and returns those that must leave the queue for it, which may include itself.
//
// Whoever holds the most gives way. No test of a request could do instead: one that looks as if it could be ordered may
// not be after a rollback, and a faulty leader can order its own keys' requests just as fast as they bring new ones.
func (a *accounts) lineUp(waiting *waitingRequest) (displaced []*waitingRequest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	switch line := &a.of(waiting.principal).line; {
	case waiting.released:
	case waiting.admittedAs == state.InTurn:
		waiting.inLine = line.PushFront(waiting)
	default:
		waiting.inLine = line.PushBack(waiting)
	}
	for a.waitingBytes > maxQueueBytes {
		var largest *account
		for _, account := range a.byName {
			if account.line.Len() > 0 && (largest == nil || account.waitingBytes > largest.waitingBytes) {
				largest = account
			}
		}
		if largest == nil {
			break
		}
		last := largest.line.Back().Value.(*waitingRequest)
		a.releaseLocked(last)
		displaced = append(displaced, last)
	}
	return displaced
}

func (a *accounts) release(waiting *waitingRequest) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.releaseLocked(waiting)
}

func (a *accounts) releaseLocked(waiting *waitingRequest) {
	if waiting.released {
		return
	}
	account := a.of(waiting.principal)
	if waiting.released = true; waiting.inLine != nil {
		account.line.Remove(waiting.inLine)
	}
	account.count(waiting, -1)
	a.waitingBytes -= requestOverhead + waiting.Size()
}

func (a *accounts) charge(current *state.State, principal string, request *signing.Request, now time.Time) {
	if limits, limited := limitsOf(current, principal, request); limited {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.of(principal).spend(now, limits, notificationsIn(request), request.Size())
	}
}

// addReader counts a reader of a principal, or of none, if there is room.
func (a *accounts) addReader(principal string, limit int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.readers >= maxReaders || a.of(principal).readers >= limit {
		return false
	}
	a.readers++
	a.of(principal).readers++
	return true
}

func (a *accounts) removeReader(principal string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.readers--
	a.of(principal).readers--
}

func (a *accounts) readerCount() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.readers
}

func (a *accounts) sweep(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	maps.DeleteFunc(a.byName, func(_ string, account *account) bool {
		return account.waitingBytes == 0 && account.readers == 0 && account.notifications.full(now) && account.bytes.full(now)
	})
}
