// Package report presents the simulator's results: as a terminal table, JSON, CSV, SVG plots and
// one self-contained HTML page. Every form names its mode, version, parameters and seed.
package report

// A Parameter is one named setting of a run.
type Parameter struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}
