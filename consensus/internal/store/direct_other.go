//go:build !linux

package store

import "github.com/cockroachdb/pebble/v2/vfs"

func bypassCache(vfs.File) {}
