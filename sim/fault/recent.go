package fault

import "sync"

const recentLimit = 4096

// A recent is a map that forgets everything when it is full, so that a long run stays small.
type recent[V any] struct {
	mu     sync.Mutex
	values map[string]V
}

func newRecent[V any]() *recent[V] { return &recent[V]{values: map[string]V{}} }

// put reports whether the key is new.
func (r *recent[V]) put(key string, value V) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.values) == recentLimit {
		clear(r.values)
	}
	_, known := r.values[key]
	r.values[key] = value
	return !known
}

func (r *recent[V]) get(key string) (V, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	value, ok := r.values[key]
	return value, ok
}
