package store

import "bytes"

// The small requests of a block lie side by side in a segment. A broker that takes records back replays all of them since
// the last checkpoint, while the cluster waits, and opening and reading the file for each took four fifths of that time.
const (
	readAheadBytes = 32 << 10
	smallPayload   = 2 << 10
)

// A stretch is part of a segment.
type stretch struct {
	place Place
	data  []byte
}

func (s *stretch) holds(p payload) bool {
	return s != nil && s.place.segment == p.place.segment && s.place.offset <= p.place.offset && p.place.offset+p.size <= s.place.offset+uint64(len(s.data))
}

// readAhead reports false for a large payload, and after any trouble. A plain read then has the last word.
func (s *segments) readAhead(p payload) ([]byte, bool) {
	if p.size > smallPayload {
		return nil, false
	}
	ahead := s.ahead.Load()
	if !ahead.holds(p) {
		data, err := s.readUnchecked(p.place, readAheadBytes)
		if err != nil {
			return nil, false
		}
		ahead = &stretch{p.place, data}
		s.ahead.Store(ahead)
	}
	data := ahead.data[p.place.offset-ahead.place.offset:]
	if s.verify(p, data) != nil {
		return nil, false
	}
	return bytes.Clone(data[:p.size]), true
}
