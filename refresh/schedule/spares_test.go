package schedule_test

import (
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/tocsin/tocsin/internal/testkit"
	"github.com/tocsin/tocsin/refresh/schedule"
)

// overlapping returns brokers a second apart in age, slot 1 the oldest, whose turn has come. The listed slots have spares.
func overlapping(size int, spares ...int) schedule.State {
	now := time.Unix(1e6, 0)
	state := schedule.State{Now: now, Turn: now}
	for i := range size {
		state.Brokers = append(state.Brokers, schedule.Broker{Slot: i + 1, Born: now.Add(time.Duration(i-size) * time.Second)})
	}
	for _, slot := range spares {
		state.Brokers[slot-1].Spare = &schedule.Spare{}
	}
	return state
}

func TestSparesBoundTheReplacementsUnderWay(t *testing.T) {
	for _, c := range []struct {
		spares   int
		underWay []int
		dead     int
		want     int
	}{
		{0, []int{1}, 0, 0}, {1, []int{1}, 3, 0},
		{2, []int{1}, 0, 2}, {2, []int{1}, 3, 3}, {2, []int{1, 2}, 3, 0},
		{4, []int{1, 2, 3}, 0, 4}, {4, []int{3}, 3, 1}, {9, []int{1, 2, 3, 4}, 0, 0},
	} {
		state := overlapping(4, c.underWay...)
		if c.dead != 0 {
			state.Brokers[c.dead-1].Health = schedule.Dead
		}
		got := schedule.Plan(schedule.Settings{Interval: 15 * time.Second, Spares: c.spares}, state, rand.New(rand.NewPCG(1, 1)))
		if got.Slot != c.want || got.Slot == 0 && !got.Turn.Equal(state.Turn) {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestHandoversTakeTheWorstBrokerFirst(t *testing.T) {
	state := overlapping(5, 1, 2, 3, 4, 5)
	state.Brokers[3].Suspicion, state.Brokers[4].Health = schedule.Suspected, schedule.Dead
	for _, b := range state.Brokers[1:] {
		b.Spare.Ready = true
	}
	for _, want := range []int{5, 4, 2, 3} {
		if got := schedule.NextHandover(state); got != want {
			t.Fatalf("got slot %d, want %d", got, want)
		}
		state.Brokers[want-1].Spare = nil
	}
	if got := schedule.NextHandover(state); got != 0 {
		t.Errorf("slot %d is handed over to a spare that is not ready", got)
	}
}

func TestSparesAreSpreadOverImages(t *testing.T) {
	state := overlapping(2, 1)
	state.Brokers[0].Image, state.Brokers[1].Image, state.Brokers[0].Spare.Image = "a", "b", "c"
	if image, _ := schedule.Place(schedule.Settings{Images: []string{"a", "b", "c"}}, state, 2); image != "a" {
		t.Errorf("got image %q, which the other slot is about to take or this one has", image)
	}
}

func TestSpareSettings(t *testing.T) {
	for want, settings := range map[string]schedule.Settings{
		"number of spares":  {Spares: -1},
		"from 0 to 64":      {Spares: 65},
		"shorter than":      {Spares: 2, SpareMaxAge: time.Second},
		"age of a spare":    {SpareMaxAge: -1},
		"need at least 3m0": {Spares: 3, ReplaceTime: time.Minute, MaxAge: 179 * time.Second},
	} {
		if err := settings.Validate(4); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", settings, err, want)
		}
	}
	for _, c := range []struct {
		settings schedule.Settings
		failed   int
		want     time.Duration
	}{
		{schedule.Settings{Spares: 1}, 0, 0},
		{schedule.Settings{Spares: 2}, 0, 5 * time.Minute},
		{schedule.Settings{Spares: 2, ReplaceTime: 2 * time.Minute}, 2, 40 * time.Minute},
		{schedule.Settings{Spares: 2, SpareMaxAge: time.Hour}, 2, time.Hour},
		{schedule.Settings{Spares: 2}, 1000, 5 * time.Minute << 17},
	} {
		if got := c.settings.SpareAgeLimit(c.failed); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

// An intruder who gives cause again and again must not keep another broker past its maximum age.
func TestOverlappingReplacementsKeepTheMaximumAge(t *testing.T) {
	const each = 10
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		size := 1 + random.IntN(7)
		settings := schedule.Settings{
			Spares: 1 + random.IntN(size), ReplaceTime: each * time.Second,
			Interval: time.Duration(random.IntN(30)) * time.Second, Order: schedule.Random,
		}
		waves := (size + settings.Spares - 1) / settings.Spares
		settings.MaxAge = time.Duration((waves+1)*each+random.IntN(20)) * time.Second
		testkit.Check(t, settings.Validate(size))
		state := overlapping(size)
		began, ends := make([]time.Time, size), make([]time.Time, size)
		for range 400 {
			for i, b := range state.Brokers {
				if age := state.Now.Sub(b.Born); age > settings.MaxAge {
					t.Fatalf("seed %d, %+v: slot %d of %d is %v old", seed, settings, b.Slot, size, age)
				}
				if b.Spare != nil && !state.Now.Before(ends[i]) {
					state.Brokers[i] = schedule.Broker{Slot: b.Slot, Born: began[i]}
				}
			}
			if random.IntN(3) == 0 {
				state.Brokers[random.IntN(min(size, 2))].Suspicion = schedule.Suspected
			}
			for {
				decision := schedule.Plan(settings, state, random)
				if state.Turn = decision.Turn; decision.Slot == 0 {
					break
				}
				i := decision.Slot - 1
				state.Brokers[i].Spare = &schedule.Spare{}
				began[i], ends[i] = state.Now, state.Now.Add(time.Duration(each-random.IntN(2)*random.IntN(each))*time.Second)
			}
			state.Now = state.Now.Add(time.Second)
		}
	}
}
