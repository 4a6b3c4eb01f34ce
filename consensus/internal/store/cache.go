package store

import "slices"

const hashGeneration = 4096

// A cache remembers the runs, and by record the hashes, that were used lately.
type cache struct {
	young, old map[uint64][]byte
	// runs ends with the newest.
	runs     []*run
	runBytes int
	// era changes when records are taken back, so that a slow reader cannot put them in again.
	era int
}

func (c *cache) hashes(index uint64) []byte {
	hashes := c.young[index]
	if hashes == nil {
		if hashes = c.old[index]; hashes != nil {
			c.addHashes(index, hashes)
		}
	}
	return hashes
}

func (c *cache) addHashes(index uint64, hashes []byte) {
	if c.young == nil || len(c.young) >= hashGeneration {
		c.young, c.old = map[uint64][]byte{}, c.young
	}
	c.young[index] = hashes
}

func (c *cache) run(index uint64) *run {
	for _, r := range slices.Backward(c.runs) {
		if index >= r.first && index < r.end() {
			return r
		}
	}
	return nil
}

func (c *cache) addRun(r *run) {
	c.runs, c.runBytes = append(c.runs, r), c.runBytes+len(r.data)
	for len(c.runs) > cachedRuns || c.runBytes > cachedRunBytes {
		c.runBytes -= len(c.runs[0].data)
		c.runs[0], c.runs = nil, c.runs[1:]
	}
}
