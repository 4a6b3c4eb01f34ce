package exactjson

import (
	"strings"
	"testing"
)

func TestARunEndsAtTheFirstByteThatIsNotPlain(t *testing.T) {
	for pair := range 1 << 16 {
		for _, place := range []int{0, 3, 7, 14, 16} {
			text := strings.Repeat("~ ", 8)[:place] + string([]byte{byte(pair), byte(pair >> 8)}) + "!]#"
			want := 0
			for want < len(text) && isPlain[text[want]] {
				want++
			}
			if got := plainRun(text); got != want {
				t.Fatalf("%q: got %d, want %d", text, got, want)
			}
		}
	}
}

func TestObjectsNestAndOutliveTheirWriter(t *testing.T) {
	for _, text := range []string{"{", strings.Repeat("{", maxKeptBytes)} {
		var w Writer
		w.Begin("a")
		w.End()
		w.Begin("b")
		w.AnyString("c", "")
		w.String("d", text)
		w.End()
		w.Count("e", 1)
		object := w.Close()
		w.String("other", text)
		w.Close()
		if want := `{"a":{},"b":{"c":"","d":"` + text + `"},"e":1}`; string(object) != want {
			t.Errorf("got %.80s, want %.80s", object, want)
		}
	}
}
