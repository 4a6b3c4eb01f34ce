package volume

import (
	"container/list"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/internal/bucket"
	"github.com/tocsin/tocsin/internal/wait"
	"github.com/tocsin/tocsin/signing"
)

const (
	cacheBytes = 32 << 20
	// mostReads are with the store at once, and mostWanted wait for their turn or are with it.
	mostReads  = 8
	mostWanted = 256
	// readTimeout includes the wait for a turn.
	readTimeout = 30 * time.Second
	// failureRest is how long a part that could not be read is not asked for again.
	failureRest = time.Second
)

var (
	errCrowded      = errors.New("too many reads of the archive are waiting")
	errNotConnected = errors.New("this broker has not been told where the archive is")
	errNoAnswer     = fmt.Errorf("the archive has not answered within %v", readTimeout)
)

// A Shelf fetches and keeps the parts of volumes for any number of readers.
// The store is read in goroutines of its own, whose number and memory are bounded.
type Shelf struct {
	ctx     context.Context
	cluster signing.ClusterID
	failed  func(*peerapi.Volume, error) error
	turns   chan struct{}
	// connected is closed once there is a bucket.
	connected chan struct{}

	mu     sync.Mutex
	bucket bucket.Bucket
	loads  map[loadKey]*load
	wanted int
	// kept holds the loads that succeeded, the one used last in front.
	kept  list.List
	bytes uint64
}

type loadKey struct {
	hash               string
	first, end, offset uint64
}

// A load has its content or its error once done is closed.
type load struct {
	key     loadKey
	size    uint64
	done    chan struct{}
	content *content
	err     error
	place   *list.Element
}

// NewShelf returns a shelf that works until ctx ends. failed hears of each read that fails, and returns what to tell the readers.
func NewShelf(ctx context.Context, cluster signing.ClusterID, failed func(*peerapi.Volume, error) error) *Shelf {
	return &Shelf{
		ctx: ctx, cluster: cluster, failed: failed,
		turns: make(chan struct{}, mostReads), connected: make(chan struct{}), loads: map[loadKey]*load{},
	}
}

// Connect sets where to read from. Reads wait for the first call.
func (s *Shelf) Connect(to bucket.Bucket) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bucket == nil {
		close(s.connected)
	}
	s.bucket = to
}

// want starts to load a part, unless that has been done.
func (s *Shelf) want(p part) (*load, error) {
	key := loadKey{string(p.hash), p.volume.First, p.volume.End, p.offset}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.loads[key]; l != nil {
		if l.place != nil {
			s.kept.MoveToFront(l.place)
		}
		return l, nil
	}
	if s.wanted == mostWanted {
		return nil, errCrowded
	}
	l := &load{key: key, size: p.size, done: make(chan struct{})}
	s.loads[key] = l
	s.wanted++
	go s.fill(l, p)
	return l, nil
}

func (s *Shelf) fill(l *load, p part) {
	if l.content, l.err = s.fetch(p); l.err != nil {
		l.err = s.failed(p.volume, l.err)
	}
	close(l.done)
	if l.err != nil {
		wait.Sleep(s.ctx, failureRest)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wanted--; l.err != nil {
		delete(s.loads, l.key)
		return
	}
	l.place, s.bytes = s.kept.PushFront(l), s.bytes+l.size
	for s.bytes > cacheBytes && s.kept.Len() > 1 {
		oldest := s.kept.Remove(s.kept.Back()).(*load)
		s.bytes -= oldest.size
		delete(s.loads, oldest.key)
	}
}

func (s *Shelf) fetch(p part) (*content, error) {
	ctx, cancel := context.WithTimeoutCause(s.ctx, readTimeout, errNoAnswer)
	defer cancel()
	select {
	case <-s.connected:
	case <-ctx.Done():
		return nil, errNotConnected
	}
	s.mu.Lock()
	from := s.bucket
	s.mu.Unlock()
	return s.read(ctx, from, p)
}

// Probe checks that a volume's index can be read from a bucket, which need not be the shelf's.
func (s *Shelf) Probe(ctx context.Context, from bucket.Bucket, volume *peerapi.Volume) error {
	_, err := s.read(ctx, from, indexOf(volume))
	return err
}

func (s *Shelf) read(ctx context.Context, from bucket.Bucket, p part) (*content, error) {
	if p.size > maxPartBytes {
		return nil, fmt.Errorf("%w: a part of %d bytes is over the limit", ErrDamaged, p.size)
	}
	select {
	case s.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	// A folder whose mount hangs does not heed ctx. Such a read keeps its turn, or they would take ever more threads.
	var data []byte
	result := make(chan error, 1)
	go func() {
		var err error
		data, err = from.Read(ctx, Name(s.cluster, p.volume), p.offset, p.size)
		<-s.turns
		result <- err
	}()
	select {
	case err := <-result:
		if err != nil {
			return nil, err
		}
		return p.decode(data)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
