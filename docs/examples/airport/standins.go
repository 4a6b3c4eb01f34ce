package main

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
)

var airports = map[string]string{"DUB": "Dublin, 53.42 N 6.27 W", "ORK": "Cork, 51.84 N 8.49 W", "SNN": "Shannon, 52.70 N 8.92 W"}

// addStandIns serves what would be other people's services.
func addStandIns(mux *http.ServeMux) {
	addComponent(mux, "geography", func(airport string) string { return airports[airport] })
	addComponent(mux, "weather", func(string) string { return "light rain, 11 C" })
	addComponent(mux, "first-map", func(string) string { return "drawn by the first provider" })
	addComponent(mux, "second-map", func(string) string { return "drawn by the second provider" })
	desk := &ticketDesk{open: map[string]bool{}}
	mux.HandleFunc("POST /tickets", desk.update)
	mux.HandleFunc("GET /tickets", desk.list)
}

// addComponent serves /NAME, which fails between a PUT and a DELETE of /NAME/outage.
func addComponent(mux *http.ServeMux, name string, answer func(airport string) string) {
	var down atomic.Bool
	mux.HandleFunc("PUT /"+name+"/outage", func(http.ResponseWriter, *http.Request) { down.Store(true) })
	mux.HandleFunc("DELETE /"+name+"/outage", func(http.ResponseWriter, *http.Request) { down.Store(false) })
	mux.HandleFunc("GET /"+name, func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			http.Error(w, "overloaded", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, answer(r.FormValue("airport")))
	})
}

// A ticketDesk receives the reactor's webhook. Opening or closing a ticket twice does no harm, so it needs no idempotency key.
type ticketDesk struct {
	mu   sync.Mutex
	open map[string]bool
}

func (d *ticketDesk) update(w http.ResponseWriter, r *http.Request) {
	var event struct {
		Cause string
		Alert struct {
			Service    string
			Attributes map[string]any
		}
	}
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 4<<20)).Decode(&event); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	title := fmt.Sprintf("patch %v at %s", event.Alert.Attributes["threat_id"], event.Alert.Service)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.open[title] = true; event.Cause == "cleared" {
		delete(d.open, title)
	}
}

func (d *ticketDesk) list(w http.ResponseWriter, _ *http.Request) {
	d.mu.Lock()
	defer d.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(append([]string{}, slices.Sorted(maps.Keys(d.open))...))
}
