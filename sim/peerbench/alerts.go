package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// An alert is a made-up advisory, with the fields and about the size of an entry in a catalogue of vulnerabilities.
type alert struct {
	Sequence    uint64  `json:"sequence"`
	Product     string  `json:"product"`
	Advisory    string  `json:"advisory"`
	Level       float64 `json:"level"`
	Severity    string  `json:"severity"`
	Vendor      string  `json:"vendor"`
	Title       string  `json:"title"`
	Description string  `json:"description"`
	Action      string  `json:"action"`
	Due         string  `json:"due"`
	Notes       string  `json:"notes"`
	Exploited   bool    `json:"exploited"`
}

// An alertSystem can carry alerts. Under a workload of them its subscriber asks the
// servers for those of wantedSeverity alone, and reports each with DeliveredAlert.
type alertSystem interface {
	// PublishAlert stands for Publish.
	PublishAlert(a alert) error
}

const wantedSeverity = "critical"

// catalogue is the same in every run. One entry in eight is wanted.
var catalogue = func() (entries [1024]alert) {
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // It must repeat.
	words := strings.Fields(`a remote local attacker user may can read write run bypass crafted request file header session
		token path query kernel driver parser overflow injection traversal privilege check before after the of in with`)
	sentence := func(least int) string {
		text := ""
		for size := least + random.IntN(least); len(text) < size; {
			text += words[random.IntN(len(words))] + " "
		}
		return text[:len(text)-1] + "."
	}
	severities := [8]string{"low", "medium", "high", "medium", "low", "high", "medium", wantedSeverity}
	for i := range entries {
		product := random.IntN(200)
		entries[i] = alert{
			Product: fmt.Sprint("product-", product), Vendor: fmt.Sprint("vendor-", product/4), Advisory: fmt.Sprintf("ADV-%05d", i),
			Level: float64(random.IntN(101)) / 100, Severity: severities[i%len(severities)], Exploited: random.IntN(5) == 0,
			Title: sentence(40), Description: sentence(150), Action: sentence(100), Notes: sentence(80),
			Due: fmt.Sprintf("2030-%02d-%02d", 1+random.IntN(12), 1+random.IntN(28)),
		}
	}
	return entries
}()

func alertOf(id uint64) alert {
	a := catalogue[id%uint64(len(catalogue))]
	a.Sequence = id
	return a
}

func isWantedAlert(id uint64) bool {
	return catalogue[id%uint64(len(catalogue))].Severity == wantedSeverity
}
