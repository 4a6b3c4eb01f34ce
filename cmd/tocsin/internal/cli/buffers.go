package cli

import (
	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

// gRPC clears a whole buffer for each message, and by default has no size between 32 KiB and 1 MiB.
// With these sizes, getting buffers takes 1.5% of the processor time under `tocsin bench throughput` in place of 3.9%, by perf.
// gRPC takes another pool only at initialisation.
func init() {
	var sizes []int
	for size := 256; size <= 4<<20; size *= 2 {
		sizes = append(sizes, size)
	}
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(sizes...))
}
