package e2e

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/tocsin/tocsin/api/peerapi"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/devtest"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/health"
	"github.com/tocsin/tocsin/cmd/tocsin/internal/setup"
)

// A refreshFootprint is what the refresher and its brokers hold, summed, but for the files of their ledgers.
type refreshFootprint struct {
	goroutines, descriptors, folders int
	// inRefresher is the refresher's part of the goroutines.
	inRefresher int
}

// refreshMetrics returns a reader of the series on one metrics page.
func refreshMetrics(t testing.TB, address string) func(series string) float64 {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+address+"/metrics", nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return func(series string) float64 {
		t.Helper()
		match := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(series) + ` (\S+)$`).FindSubmatch(page)
		if match == nil {
			t.Fatalf("%s has no metric %s", address, series)
		}
		value, err := strconv.ParseFloat(string(match[1]), 64)
		if err != nil {
			t.Fatal(err)
		}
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
		var config peerapi.BrokerConfig
		text, err := os.ReadFile(filepath.Join(broker.Dir, "broker.json"))
		if err == nil {
			err = protojson.Unmarshal(text, &config)
		}
		if err != nil {
			t.Fatal(err)
		}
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
	footprint.folders = len(cluster.Servers())
	return footprint
}
