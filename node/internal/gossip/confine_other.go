//go:build !linux

package gossip

// Confine does nothing here: brokers are deployed on Linux.
func Confine() error { return nil }
