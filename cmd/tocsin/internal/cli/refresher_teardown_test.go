package cli

import (
	"context"
	"io"
	"strings"
	"testing"
)

func TestOnlyAWholeYesConfirmsATeardown(t *testing.T) {
	for typed, want := range map[string]bool{"yes\n": true, " YES\r\n": true, "": false, "\n": false, "y\n": false, "yes": false, "no\nyes\n": false} {
		if got := answersYes(t.Context(), strings.NewReader(typed)); got != want {
			t.Errorf("%q confirms: %v", typed, got)
		}
	}
	silent, keyboard := io.Pipe()
	defer keyboard.Close()
	interrupted, interrupt := context.WithCancel(t.Context())
	interrupt()
	if answersYes(interrupted, silent) {
		t.Error("an interrupt confirms")
	}
}
