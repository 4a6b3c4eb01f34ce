// Package sidebyside is for packages whose tests mostly wait, on real timers or on other programs.
// By default Go runs as many tests at once as there are processors, which would leave a small machine idle.
package sidebyside

import (
	"flag"
	"log"
	"runtime"
	"strconv"
	"testing"
)

// Run is the body of a TestMain. It runs at least so many parallel tests at once, unless -parallel is given.
func Run(m *testing.M, least int) {
	if err := flag.Set("test.parallel", strconv.Itoa(max(least, runtime.GOMAXPROCS(0)))); err != nil {
		log.Fatal(err)
	}
	m.Run()
}
