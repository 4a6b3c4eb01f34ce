package journal

import (
	"encoding/json"
	"os"
	"path/filepath"
	"reflect"
	"testing"
)

// keeps reports whether all that is in one JSON value is in another, which may have more fields.
func keeps(now, then any) bool {
	switch then := then.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for name, value := range then {
			if !keeps(fields[name], value) {
				return false
			}
		}
		return true
	case []any:
		list, _ := now.([]any)
		for i, value := range then {
			if len(list) != len(then) || !keeps(list[i], value) {
				return false
			}
		}
		return true
	}
	return reflect.DeepEqual(now, then)
}

func TestEveryReleasesJournalIsReadWhole(t *testing.T) {
	paths, _ := filepath.Glob("../../../cmd/tocsin/testdata/releases/*/journal/" + stateFile)
	if len(paths) == 0 {
		t.Fatal("there is no release")
	}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		state, err := decode(text)
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		again, err := encode(state)
		var now, then struct{ State any }
		if err != nil || json.Unmarshal(again, &now) != nil || json.Unmarshal(text, &then) != nil || len(state.Instances) < 4 || !keeps(now.State, then.State) {
			t.Errorf("%s was read as:\n%s", path, again)
		}
	}
}
