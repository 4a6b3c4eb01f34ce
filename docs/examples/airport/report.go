package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
)

// A reporter composes a report from whichever components the plan names.
type reporter struct {
	planFile string
	client   *http.Client
}

type plan struct {
	Stopped bool
	Reason  string
	Tasks   map[string]string
}

func (p *reporter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	report, airport := map[string]string{}, r.FormValue("airport")
	if _, known := airports[airport]; !known {
		http.Error(w, "ask for ?airport=DUB, ORK or SNN", http.StatusNotFound)
		return
	}
	for _, task := range []string{"geography", "weather", "map"} {
		var err error
		if report[task], err = p.perform(task, airport); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report)
}

// perform tries again if the plan changed under a call that failed, so a report in flight survives the move.
func (p *reporter) perform(task, airport string) (answer string, failure error) {
	for tried := ""; ; {
		component, err := p.component(task)
		if err != nil {
			return "", err
		} else if component == tried {
			return "", failure
		}
		if answer, failure = p.call(component, airport); failure == nil {
			return answer, nil
		}
		tried = component
	}
}

// component reads the file afresh each time. The reactor replaces it in one step, so it is never half written.
func (p *reporter) component(task string) (string, error) {
	var current plan
	text, err := os.ReadFile(p.planFile)
	if err == nil {
		err = json.Unmarshal(text, &current)
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("there is no plan; is `tocsin react` running? %w", err)
	case current.Stopped:
		return "", fmt.Errorf("the service is stopped: %s", current.Reason)
	case current.Tasks[task] == "":
		return "", fmt.Errorf("the plan has no task %q", task)
	}
	return current.Tasks[task], nil
}

func (p *reporter) call(component, airport string) (string, error) {
	response, err := p.client.Get(component + "?airport=" + url.QueryEscape(airport)) //nolint:gosec // the plan names the host, and the caller only a known airport
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", component, response.Status)
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	return string(answer), err
}
