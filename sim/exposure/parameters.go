package exposure

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/common/model"

	"github.com/tocsin/tocsin/refresh/schedule"
	"github.com/tocsin/tocsin/sim/internal/zero"
)

// A Parameter is a field of Setup by the name that the command line and reports give it.
type Parameter struct {
	Name string
	// Usage describes it, with a word for its kind of value in back quotes.
	Usage string
	field func(*Setup) value
}

var parameters = []Parameter{
	{"policy", "the `policy` of replacement: none, delete-first or tocsin",
		func(s *Setup) value { return oneOf(&s.Policy, NoRefresh, DeleteFirst, BootFirst) }},
	{"order", "the `order` of turns: oldest or random",
		func(s *Setup) value { return oneOf(&s.Order, schedule.OldestFirst, schedule.Random) }},
	{"brokers", "the `number` of brokers",
		func(s *Setup) value { return count{&s.Brokers, 1, 64} }},
	{"interval", "the mean `time` from one scheduled replacement to the next, or off",
		func(s *Setup) value { return duration{&s.Interval, 0} }},
	{"spares", "the `number` of replacements that may be under way at once, at most one for each slot",
		func(s *Setup) value { return count{&s.Spares, 0, 64} }},
	{"jitter", "the `share` by which an interval varies either way",
		func(s *Setup) value { return share{&s.Jitter} }},
	{"max-age", "the longest `time` that a broker may live; auto (or 0) derives it from the interval",
		func(s *Setup) value { return duration{&s.MaxAge, 0} }},
	{"boot-min", "the shortest `time` to boot a broker and catch it up",
		func(s *Setup) value { return duration{&s.BootMin, time.Millisecond} }},
	{"boot-max", "the longest `time` to boot a broker and catch it up",
		func(s *Setup) value { return duration{&s.BootMax, time.Millisecond} }},
	{"handover", "the `time` that Tocsin takes to swap a booted broker in",
		func(s *Setup) value { return duration{&s.Handover, 0} }},
	{"images", "the `number` of images in rotation",
		func(s *Setup) value { return count{&s.Images, 1, 100} }},
	{"hosts", "the `number` of hosts that servers are placed on",
		func(s *Setup) value { return count{&s.Hosts, 1, 10_000} }},
	{"attack-every", "the mean `time` between attacks on the cluster",
		func(s *Setup) value { return duration{&s.AttackEvery, time.Millisecond} }},
	{"aim", "the attacker's `aim`: at a random slot, or to watch the schedule and go for the newest server",
		func(s *Setup) value { return firstOr(&s.Aim, Blind, Watching) }},
	{"break-in", "the mean `time` that an attack needs; it fails if its server goes first",
		func(s *Setup) value { return duration{&s.BreakIn, 0} }},
	{"break-in-time", "the `distribution` of that time: fixed or exponential",
		func(s *Setup) value { return oneOf(&s.BreakInTime, Fixed, Exponential) }},
	{"reach", "the `scope` of a break-in: one server, or all that share its image or host",
		func(s *Setup) value { return oneOf(&s.Reach, OneServer, WholeImage, WholeHost) }},
	{"spare-reach", "the `place` from which a spare can be attacked: peers that are compromised, the public, or none",
		func(s *Setup) value { return firstOr(&s.SpareReach, FromPeers, FromPublic, FromNowhere) }},
	{"pivot", "the mean `time` in which intruders take each spare without a fresh attack, or off",
		func(s *Setup) value { return duration{&s.Pivot, 0} }},
	{"exploit-life", "the `time` for which an exploit of an image or host also takes new servers",
		func(s *Setup) value { return duration{&s.ExploitLife, 0} }},
	{"reinfect", "the `chance` that an evicted intruder takes the successor",
		func(s *Setup) value { return share{&s.Reinfect} }},
	{"reinfect-after", "the `time` to take a new server by reinfection or a known exploit",
		func(s *Setup) value { return duration{&s.ReinfectAfter, 0} }},
	{"detect", "the `chance` that an intruder is detected; 0 is a silent one",
		func(s *Setup) value { return share{&s.Detect} }},
	{"detect-after", "the mean `time` to detect one that is",
		func(s *Setup) value { return duration{&s.DetectAfter, 0} }},
	{"horizon", "the virtual `time` that one run covers",
		func(s *Setup) value { return duration{&s.Horizon, time.Second} }},
	{"runs", "the `number` of independent runs for each row",
		func(s *Setup) value { return count{&s.Runs, 2, mostRuns} }},
}

// Parameters lists every field of Setup but the seed.
func Parameters() []Parameter { return slices.Clone(parameters) }

func (s *Setup) value(name string) value {
	for _, p := range parameters {
		if p.Name == name {
			return p.field(s)
		}
	}
	return nil
}

// Set parses the text of one parameter. Times are written as 90s, 1h30m or 30d, and chances as 0.05 or 5%.
func (s *Setup) Set(name, text string) error {
	v := s.value(name)
	if v == nil {
		return fmt.Errorf("there is no parameter %q", name)
	}
	text = strings.TrimSpace(text)
	if word := zero.Means(name); word != "" && strings.EqualFold(text, word) {
		text = "0"
	}
	err := v.parse(text)
	if err == nil {
		err = v.check()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// Get returns a parameter as Set reads it, or "" if there is none of that name.
func (s Setup) Get(name string) string {
	if v := s.value(name); v != nil {
		return v.String()
	}
	return ""
}

// Number returns a numeric parameter, a time being in seconds.
func (s Setup) Number(name string) (number float64, isTime, ok bool) {
	switch v := s.value(name).(type) {
	case duration:
		return v.to.Seconds(), true, true
	case count:
		return float64(*v.to), false, true
	case share:
		return *v.to, false, true
	}
	return 0, false, false
}

// ParseChance reads a probability written as 0.05 or 5%.
func ParseChance(text string) (float64, error) {
	var chance float64
	if err := (share{&chance}).parse(text); err != nil {
		return 0, err
	}
	return chance, share{&chance}.check()
}

type value interface {
	fmt.Stringer
	parse(text string) error
	check() error
}

type duration struct {
	to    *time.Duration
	least time.Duration
}

func (d duration) String() string { return model.Duration(*d.to).String() }

func (d duration) parse(text string) error {
	parsed, err := model.ParseDuration(text)
	if err != nil {
		return fmt.Errorf("%q is not a time in whole units, such as 150ms, 90s, 1h30m or 30d", text)
	}
	*d.to = time.Duration(parsed)
	return nil
}

func (d duration) check() error {
	if *d.to < d.least || *d.to > longestTime {
		return fmt.Errorf("must be from %v to %v, not %v", model.Duration(d.least), model.Duration(longestTime), d)
	}
	return nil
}

type count struct {
	to          *int
	least, most int
}

func (c count) String() string { return strconv.Itoa(*c.to) }

func (c count) parse(text string) error {
	parsed, err := strconv.Atoi(text)
	if err != nil {
		return fmt.Errorf("%q is not a whole number", text)
	}
	*c.to = parsed
	return nil
}

func (c count) check() error {
	if *c.to < c.least || *c.to > c.most {
		return fmt.Errorf("must be from %d to %d, not %v", c.least, c.most, c)
	}
	return nil
}

type share struct{ to *float64 }

func (s share) String() string { return strconv.FormatFloat(*s.to, 'g', -1, 64) }

func (s share) parse(text string) error {
	digits := text
	if before, percent := strings.CutSuffix(text, "%"); percent {
		// Dividing by 100 would print 7% back as 0.07000000000000001.
		digits = strings.TrimSpace(before) + "e-2"
	}
	parsed, err := strconv.ParseFloat(digits, 64)
	if err != nil {
		return fmt.Errorf("%q is not a number such as 0.05 or 5%%", text)
	}
	*s.to = parsed
	return nil
}

func (s share) check() error {
	if *s.to >= 0 && *s.to <= 1 {
		return nil
	}
	return fmt.Errorf("must be from 0 to 1 (or 0%% to 100%%), not %v", s)
}

type choice[T ~string] struct {
	to      *T
	allowed []T
}

func oneOf[T ~string](to *T, allowed ...T) value { return choice[T]{to, allowed} }

func (c choice[T]) String() string { return string(*c.to) }

func (c choice[T]) parse(text string) error {
	*c.to = T(strings.ToLower(text))
	return nil
}

func (c choice[T]) check() error {
	if !slices.Contains(c.allowed, *c.to) {
		return fmt.Errorf("must be one of %v, not %q", c.allowed, *c.to)
	}
	return nil
}

// An optional choice is the first of those allowed while it is empty.
type optional[T ~string] struct{ choice[T] }

func firstOr[T ~string](to *T, allowed ...T) value { return optional[T]{choice[T]{to, allowed}} }

func (o optional[T]) String() string { return string(cmp.Or(*o.to, o.allowed[0])) }

func (o optional[T]) parse(text string) error { return cmp.Or(o.choice.parse(text), o.choice.check()) }

func (o optional[T]) check() error {
	if *o.to == "" {
		return nil
	}
	return o.choice.check()
}
