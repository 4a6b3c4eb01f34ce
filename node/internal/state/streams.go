package state

import (
	"bytes"
	"maps"
	"time"

	"github.com/tocsin/tocsin/signing"
)

const (
	// OpeningWindow is how far a new stream's creation time may lie from block time.
	OpeningWindow = 5 * time.Minute
	// streamIdleTime exceeds twice the opening window, so an expired stream is too old to open again.
	streamIdleTime = 30 * time.Minute
	// maxStreams bounds one key's open streams. One more closes the least recently used.
	maxStreams = 4096
)

// A Progress places a request in its stream.
type Progress int

const (
	// InTurn is the next request of an open stream, or the first of one that may open.
	InTurn Progress = iota
	// Ahead waits for earlier requests.
	Ahead
	// Early belongs to a stream that was created too far in the future to open yet.
	Early
	// Recorded has a sequence number that is taken.
	Recorded
	// Expired belongs to a stream that is closed for good.
	Expired
)

// A signer holds the open streams of one key.
type signer struct {
	streams map[signing.StreamID]stream
	// closedThrough is the latest creation time of a stream that was closed to make room.
	closedThrough int64
}

type stream struct {
	sequence uint64
	active   int64
}

func (s stream) expired(at int64) bool { return at-s.active > int64(streamIdleTime) }

// Progress places a request in its stream at the given time, or the ledger's if that is later.
func (s *State) Progress(request *signing.Request, now time.Time) Progress {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.progress(request, max(s.time, now.UnixNano()))
}

func (s *State) progress(request *signing.Request, at int64) Progress {
	sequence, created := request.Body.Sequence, request.Stream.Created().UnixNano()
	if signer := s.signers[request.Key]; signer != nil {
		open, ok := signer.streams[request.Stream]
		switch {
		case !ok && created <= signer.closedThrough:
			return Expired
		case !ok:
		case sequence <= open.sequence:
			return Recorded
		case open.expired(at):
			return Expired
		case sequence == open.sequence+1:
			return InTurn
		default:
			return Ahead
		}
	}
	switch {
	case created < at-int64(OpeningWindow):
		return Expired
	case created > at+int64(OpeningWindow):
		return Early
	case sequence == 1:
		return InTurn
	}
	return Ahead
}

func (s *State) advanceStream(request *signing.Request) {
	owner := s.signers[request.Key]
	if owner == nil {
		owner = &signer{streams: map[signing.StreamID]stream{}}
		s.signers[request.Key] = owner
	}
	if request.Body.Sequence == 1 && len(owner.streams) >= maxStreams {
		owner.closeIdlest()
	}
	owner.streams[request.Stream] = stream{request.Body.Sequence, s.time}
}

func (s *signer) closeIdlest() {
	var idlest signing.StreamID
	var since int64
	first := true
	for id, open := range s.streams {
		if first || open.active < since || open.active == since && bytes.Compare(id[:], idlest[:]) < 0 {
			idlest, since, first = id, open.active, false
		}
	}
	delete(s.streams, idlest)
	s.closedThrough = max(s.closedThrough, idlest.Created().UnixNano())
}

func (s *State) sweepStreams() {
	for key, signer := range s.signers {
		maps.DeleteFunc(signer.streams, func(_ signing.StreamID, open stream) bool { return open.expired(s.time) })
		if len(signer.streams) == 0 {
			delete(s.signers, key)
		}
	}
}
