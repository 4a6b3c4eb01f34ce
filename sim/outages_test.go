package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/tocsin/tocsin/sim/internal/history"
	"github.com/tocsin/tocsin/sim/report"
)

func TestARunRemembersWhatWasNotWorking(t *testing.T) {
	t.Parallel()
	pause := Step{Do: "wait", For: 200 * time.Millisecond}
	result := play(t, &Scenario{Version: 1, Name: "outages", Steps: []Step{
		{Do: "crash", On: Names{"1", theRefresher}}, pause, pause,
		{Do: "restart", On: Names{"1"}},
		{Do: "partition", Sides: []Names{{"2"}, {theOthers}}}, pause,
		{Do: "heal"},
		{Do: "freeze", On: Names{"3"}},
		{Do: "slow", On: Names{"4"}, By: time.Millisecond}, pause,
	}}, 1)
	requirePassed(t, result)
	var got []string
	for _, o := range result.Outages {
		got = append(got, fmt.Sprint(o.Slot, " ", o.Condition, " ", (o.To-o.From).Round(pause.For)))
	}
	slices.Sort(got)
	if want := []string{"0 down 800ms", "1 down 400ms", "2 cut off 200ms", "3 cut off 200ms", "4 slowed 200ms"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAWaitThatNeverEndsIsAGap(t *testing.T) {
	first, second := history.Notification{Name: "first"}, history.Notification{Name: "second"}
	for recovered, want := range map[bool][]report.Span{false: {{From: 3 * time.Second, To: time.Minute}}, true: nil} {
		result := Result{Run: report.Run{Duration: time.Minute}, history: &history.History{
			Recovered:    recovered,
			Publications: []history.Publication{{Notification: first, Sent: time.Second}, {Notification: second, Sent: 3 * time.Second}},
			Readers:      []history.Reader{{Role: history.Live, Deliveries: []history.Delivery{{Notification: first, At: 2 * time.Second}}}},
		}}
		if result.addFinalGap(); !slices.Equal(result.Gaps, want) || (result.LongestGap == 57*time.Second) == recovered {
			t.Errorf("recovered %v: the gaps are %v, the longest %v", recovered, result.Gaps, result.LongestGap)
		}
	}
}
