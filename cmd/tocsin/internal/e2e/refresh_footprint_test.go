package e2e

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
	"github.com/tocsin/tocsin/internal/health"
	"github.com/tocsin/tocsin/node"
)

var footprintSpan = flag.Int("span", 3, "over how many refreshes TestConsecutiveRefreshes wants to see no growth")

// A refreshFootprint is what the refresher and its brokers hold, summed, but for the files of their ledgers.
type refreshFootprint struct {
	goroutines, descriptors, folders int
	// inRefresher is the refresher's part of the goroutines.
	inRefresher int
	// inClients is the test's own goroutines.
	inClients int
}

// refreshUntilFootprintLevelsOff replaces slot 1 over and over, so that in all else whatever an epoch leaks adds up.
//
// A young cluster also grows without a leak, by streams that open when first needed: a client's roll calls,
// and a pipeline to each broker that has led. That growth ends and a leak's does not, so each count must,
// at some refresh, be no higher than it was a whole span of refreshes before.
func refreshUntilFootprintLevelsOff(t *testing.T, cluster *devtest.Cluster) {
	t.Helper()
	const most = 40
	span := *footprintSpan
	growing := map[string]func(refreshFootprint) int{
		"the refresher's goroutines": func(f refreshFootprint) int { return f.inRefresher },
		"the brokers' goroutines":    func(f refreshFootprint) int { return f.goroutines - f.inRefresher },
		"the clients' goroutines":    func(f refreshFootprint) int { return f.inClients },
		"descriptors":                func(f refreshFootprint) int { return f.descriptors },
	}
	seen := []refreshFootprint{measureRefreshFootprint(t, cluster)}
	for done := 1; len(growing) > 0; done++ {
		if done > most {
			t.Fatalf("%q grew over every %d of %d refreshes: %+v", slices.Sorted(maps.Keys(growing)), span, most, seen)
		}
		cluster.Refresh(1)
		seen = append(seen, measureRefreshFootprint(t, cluster))
		maps.DeleteFunc(growing, func(_ string, count func(refreshFootprint) int) bool {
			return done >= span && count(seen[done]) <= count(seen[done-span])
		})
	}
	t.Logf("after %d refreshes: %+v", len(seen)-1, seen[len(seen)-1])
}

// refreshMetrics returns a reader of the series on one metrics page.
func refreshMetrics(t testing.TB, address string) func(series string) float64 {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	storageCheck(t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	storageCheck(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	storageCheck(t, err)
	return func(series string) float64 {
		t.Helper()
		match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindSubmatch(page)
		if match == nil {
			t.Fatalf("%s has no metric %s", address, series)
		}
		value, err := strconv.ParseFloat(string(match[1]), 64)
		storageCheck(t, err)
		return value
	}
}

func refresherMetricsAddress(cluster *devtest.Cluster) string {
	return fmt.Sprintf("127.0.0.1:%d", cluster.Port+setup.DevMetricsPort)
}

// refreshDataFiles counts a broker's open files that are still part of its store, and so grow with the ledger.
func refreshDataFiles(broker health.Broker) (count int) {
	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", broker.PID))
	for _, link := range links {
		if path, _ := os.Readlink(link); strings.HasPrefix(path, filepath.Join(broker.Dir, "data")) && !strings.HasSuffix(path, " (deleted)") {
			count++
		}
	}
	return count
}

func measureRefreshFootprint(t testing.TB, cluster *devtest.Cluster) (footprint refreshFootprint) {
	t.Helper()
	addresses := []string{refresherMetricsAddress(cluster)}
	for _, broker := range cluster.Healthy().Brokers {
		config, err := node.LoadBrokerConfig(filepath.Join(broker.Dir, "broker.json"))
		storageCheck(t, err)
		addresses = append(addresses, config.MetricsListen)
		footprint.descriptors -= refreshDataFiles(broker)
	}
	for i, address := range addresses {
		metric := refreshMetrics(t, address)
		if i == 0 {
			footprint.inRefresher = int(metric("go_goroutines"))
		}
		footprint.goroutines += int(metric("go_goroutines"))
		footprint.descriptors += int(metric("process_open_fds"))
	}
	footprint.folders, footprint.inClients = len(cluster.Servers()), runtime.NumGoroutine()
	return footprint
}
