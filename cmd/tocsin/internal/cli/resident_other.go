//go:build !linux

package cli

// releaseStartupPages does nothing here: brokers are deployed on Linux.
func releaseStartupPages() {}
