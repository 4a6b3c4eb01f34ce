package history

// A ledger is what a vote is for.
type ledger struct {
	epoch, size uint64
	root        string
}

// committers returns who sent a commit for each ledger.
func (c *checker) committers() map[ledger]map[string]bool {
	voters := map[ledger]map[string]bool{}
	for _, v := range c.Votes {
		if !v.Commit {
			continue
		}
		at := ledger{v.Epoch, v.Size, v.Root}
		if voters[at] == nil {
			voters[at] = map[string]bool{}
		}
		voters[at][v.Instance] = true
	}
	return voters
}

// checkVotes holds honest brokers to their word, whether or not a client came to harm.
func (c *checker) checkVotes() {
	type term struct {
		instance string
		epoch    uint64
	}
	type place struct {
		term
		size uint64
	}
	roots, committed := map[place]string{}, map[term]uint64{}
	witnessed := map[term]Vote{}
	for _, v := range c.Votes {
		if !v.Honest {
			continue
		}
		at := place{term{v.Instance, v.Epoch}, v.Size}
		if root, ok := roots[at]; ok && root != v.Root {
			c.report(Consistency, "%s signed both %s and %s for size %d in epoch %d", v.Instance, root, v.Root, v.Size, v.Epoch)
		}
		roots[at] = v.Root
		if v.Commit {
			committed[at.term] = max(committed[at.term], v.Size)
		} else if highest := witnessed[at.term]; v.Size > highest.Size {
			witnessed[at.term] = v
		} else if v.Size < highest.Size && v.Boot > highest.Boot {
			// It could now be led to sign another history for the part that it lost.
			c.report(Consistency, "%s witnessed size %d in epoch %d, and after a restart only size %d", v.Instance, highest.Size, v.Epoch, v.Size)
		}
	}
	for _, answer := range c.Answers {
		if size := committed[term{answer.Instance, answer.Epoch}]; answer.LockSize < size {
			c.report(Consistency, "%s committed size %d in epoch %d, then answered the wedge with a lock of size %d", answer.Instance, size, answer.Epoch, answer.LockSize)
		}
	}
}

// checkEpochs requires one roster to an epoch, whose base holds whatever anyone could have seen certified.
func (c *checker) checkEpochs() {
	certified := map[uint64]uint64{}
	for at, voters := range c.committers() {
		if len(voters) >= c.Quorum {
			certified[at.epoch] = max(certified[at.epoch], at.size)
		}
	}
	hashes := map[uint64]string{}
	for _, epoch := range c.Epochs {
		if hash, ok := hashes[epoch.Number]; ok && hash != epoch.Hash {
			c.report(Consistency, "epoch %d has two rosters", epoch.Number)
		}
		hashes[epoch.Number] = epoch.Hash
		if size := certified[epoch.Number-1]; epoch.BaseSize < size {
			c.report(Durability, "epoch %d starts from %d records, though a quorum had committed %d", epoch.Number, epoch.BaseSize, size)
		}
	}
}
