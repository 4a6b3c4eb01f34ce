package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A bug breaks one rule. caughtBy is the test that must then fail.
type bug struct {
	name, caughtBy string
	patches        []patch
}

func plant(name, caughtBy string, patches ...patch) bug { return bug{name, caughtBy, patches} }

// A patch wraps a piece of source so that something else takes its place while the bug is awake.
type patch struct {
	// site must occur exactly once in the packages. The piece is the part of it between « and », or else all.
	site string
	// before and after go around the piece. AWAKE in them stands for the test of whether the bug is.
	before, after string
}

func condition(site, instead string) patch {
	return patch{site, "(AWAKE && (" + instead + ") || !AWAKE && (", "))"}
}

func value(site, instead string) patch {
	return patch{site, "plantedValue(AWAKE, " + instead + ", ", ")"}
}

func statement(site, instead string) patch {
	return patch{site, "if AWAKE { " + instead + " } else { ", " }"}
}

const switchSource = `package %s

import (
	"os"
	"strconv"
)

var plantedBug, _ = strconv.Atoi(os.Getenv("` + variable + `"))

func plantedValue[T any](awake bool, wrong, right T) T {
	if awake {
		return wrong
	}
	return right
}
`

// An insertion is one half of a patch. Of those at one place, the lower order comes first, so that pieces nest.
type insertion struct {
	at, order int
	text      string
}

// writeOverlay writes the patched files, and returns the path of the overlay that names them.
func writeOverlay(work string) (string, error) {
	sources, err := readRules()
	if err != nil {
		return "", err
	}
	insertions := map[string][]insertion{}
	for i, b := range bugs {
		awake := strings.NewReplacer("AWAKE", fmt.Sprintf("(plantedBug == %d)", i+1))
		for _, p := range b.patches {
			path, from, to, err := p.locate(sources)
			if err != nil {
				return "", fmt.Errorf("the patch for %q no longer applies: %w", b.name, err)
			}
			width := (to-from)*len(bugs) + i
			insertions[path] = append(insertions[path], insertion{from, -width, awake.Replace(p.before)}, insertion{to, width, p.after})
		}
	}
	for _, folder := range patched {
		sources[filepath.Join(folder, "planted.go")] = fmt.Sprintf(switchSource, filepath.Base(folder))
	}
	replace := map[string]string{}
	for path, source := range sources {
		slices.SortFunc(insertions[path], func(a, b insertion) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.order, b.order)) })
		for _, in := range slices.Backward(insertions[path]) {
			source = source[:in.at] + in.text + source[in.at:]
		}
		replace[path] = filepath.Join(work, strings.ReplaceAll(path, string(filepath.Separator), "-"))
		if err := os.WriteFile(replace[path], []byte(source), 0o600); err != nil {
			return "", err
		}
	}
	encoded, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		return "", err
	}
	overlay := filepath.Join(work, "overlay.json")
	return overlay, os.WriteFile(overlay, encoded, 0o600)
}

func readRules() (map[string]string, error) {
	sources := map[string]string{}
	for _, folder := range patched {
		paths, err := filepath.Glob(filepath.Join(folder, "*.go"))
		if err != nil {
			return nil, err
		}
		for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
			source, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			sources[path] = string(source)
		}
	}
	return sources, nil
}

// locate returns the file that holds the piece, and where in it that is.
func (p patch) locate(sources map[string]string) (path string, from, to int, err error) {
	lead, rest, marked := strings.Cut(p.site, "«")
	if !marked {
		lead, rest = "", p.site
	}
	piece, tail, _ := strings.Cut(rest, "»")
	text, found := lead+piece+tail, 0
	for name, source := range sources {
		if count := strings.Count(source, text); count > 0 {
			found, path, from = found+count, name, strings.Index(source, text)+len(lead)
		}
	}
	if found != 1 {
		return "", 0, 0, fmt.Errorf("%s hold %q %d times", patched, text, found)
	}
	return path, from, from + len(piece), nil
}
