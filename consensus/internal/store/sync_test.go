package store

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func TestAnEntryThatSharesASyncSurvivesAPowerCut(t *testing.T) {
	for name, leavesRecord := range map[string]bool{"with a record": true, "alone": false} {
		t.Run(name, func(t *testing.T) {
			disk := vfs.NewCrashableMem()
			s := open(t, disk)
			defer s.Close()
			log, err := s.OpenLog()
			check(t, err)
			var applying sync.WaitGroup
			defer applying.Wait()
			check(t, log.Append(t.Context(), []LogEntry{{Term: 2, Block: []byte("block")}}, func() {
				applying.Go(func() {
					if entry, err := log.Read(2); err != nil {
						t.Error(err)
					} else if leavesRecord {
						batch := s.Extend()
						batch.Append(entry.Block, nil, Place{}, nil)
						_ = batch.Commit() // Append reports it too.
					}
				})
			}))
			after := open(t, disk.CrashClone(vfs.CrashCloneCfg{}))
			defer after.Close()
			recovered, err := after.OpenLog()
			if check(t, err); recovered.Last() != 2 {
				t.Error("the entry was acknowledged, and is lost")
			}
		})
	}
}

// Whoever ends a view holds a lock until Raft has stopped.
func TestAnEntryWaitsForNoRecordOnceItsViewHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := open(t, vfs.NewMem())
		defer s.Close()
		log, err := s.OpenLog()
		check(t, err)
		ctx, end := context.WithCancel(t.Context())
		began := time.Now()
		if check(t, log.Append(ctx, []LogEntry{{Term: 2}}, end)); time.Since(began) > 0 {
			t.Errorf("it waited %v", time.Since(began))
		}
	})
}
