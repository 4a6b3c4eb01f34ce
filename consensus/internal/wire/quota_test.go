package wire

import (
	"net"
	"testing"
)

func TestAQuotaIsKeptByHostAndFreedOnRelease(t *testing.T) {
	q := newQuota(2)
	from := func(host byte, port int) func() {
		return q.take(&net.TCPAddr{IP: net.IPv4(127, 0, 0, host), Port: port})
	}
	first := from(1, 1)
	if from(1, 2) == nil || from(1, 3) != nil || from(2, 1) == nil {
		t.Fatal("a host gets two, whatever its ports, and leaves the others theirs")
	}
	if first(); from(1, 4) == nil {
		t.Fatal("a release made no room")
	}
}
