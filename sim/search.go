package sim

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

const (
	// maxMeddlings keeps an attack short enough to read.
	maxMeddlings = 5
	// One attack in restartEvery is made from nothing, so that the search leaves a dead end.
	restartEvery = 4
	searchJitter = time.Millisecond
)

// searchRates lie on both sides of the rate above which a client no longer copies every request to a follower.
var searchRates = []int{5, 12, 20, 40}

// A Search looks for the way in which one broker, by only dropping and delaying messages, does most harm unnoticed.
type Search struct {
	// Seed fixes the attacker's choices. Which attacks it builds on also depends on what it measures.
	Seed uint64
	// Brokers is 4, the default, or 7.
	Brokers int
	// Count is the number of attacks to try, and Span how long each goes on.
	Count int
	Span  time.Duration
	// virtualTime is that of [Options].
	virtualTime bool
}

// An Attack is one that a search has played.
type Attack struct {
	// Scenario plays it again.
	Scenario *Scenario
	Result   *Result
	// Harm is the mean delay of the notifications sent during the attack. Those sent once the intruder was detected count as none.
	Harm time.Duration
}

// Run tries attacks one at a time, most of them a small change to the worst so far, and passes each to onAttack.
// It returns the worst, or the first that violates a property.
func (s Search) Run(ctx context.Context, onAttack func(Attack)) (worst Attack, err error) {
	a := &attacker{Rand: seeded(s.Seed), brokers: cmp.Or(s.Brokers, 4)}
	var best plot
	for number := range s.Count {
		next := a.vary(best)
		if number%restartEvery == 0 {
			next = a.invent()
		}
		attack, err := s.play(ctx, a.scenario(next, s.Span))
		if err != nil {
			return worst, err
		}
		if onAttack(attack); !attack.Result.Passed {
			return attack, nil
		}
		if attack.Harm >= worst.Harm {
			best, worst = next, attack
		}
	}
	return worst, nil
}

func (s Search) play(ctx context.Context, scenario *Scenario) (Attack, error) {
	result, err := Run(ctx, scenario, Options{Seed: s.Seed, virtualTime: s.virtualTime})
	if err != nil {
		return Attack{}, err
	}
	noticed := result.Duration
	for _, culprit := range result.Compromises {
		if culprit.Detected != nil {
			noticed = min(noticed, *culprit.Detected)
		}
	}
	return Attack{scenario, result, result.history.MeanDelay(noticed)}, nil
}

// A plot is what the intruder in one slot does. Each meddling is a step that lacks its "on".
type plot struct {
	slot int
	// rate is the publishers', which decides what the client and the brokers get to measure.
	rate      int
	meddlings []Step
}

type attacker struct {
	*rand.Rand
	brokers int
}

func (a *attacker) scenario(p plot, span time.Duration) *Scenario {
	scenario := &Scenario{
		Version: scenarioVersion, Name: "attack", Description: fmt.Sprintf("Slot %d drops and delays what a search has chosen.", p.slot),
		Brokers: a.brokers, Rate: p.rate, Jitter: searchJitter, Unaimed: true, Delay: promisedDelay,
	}
	for _, step := range p.meddlings {
		step.On = Names{strconv.Itoa(p.slot)}
		scenario.Steps = append(scenario.Steps, step)
	}
	scenario.Steps = append(scenario.Steps, Step{Do: "wait", For: span})
	return scenario
}

// invent mostly takes slot 1, which leads first, and otherwise the one that leads next.
func (a *attacker) invent() plot {
	p := plot{slot: 1 + a.IntN(4)/3, rate: searchRates[a.IntN(len(searchRates))]}
	for range 1 + a.IntN(3) {
		step := Step{Do: "meddle"}
		for _, change := range a.changes() {
			change(&step, p.slot)
		}
		p.meddlings = append(p.meddlings, step)
	}
	return p
}

func (a *attacker) vary(p plot) plot {
	if len(p.meddlings) == 0 {
		return p
	}
	p.meddlings = slices.Clone(p.meddlings)
	switch i, roll := a.IntN(len(p.meddlings)), a.IntN(8); {
	case roll == 0 && len(p.meddlings) > 1:
		p.meddlings = slices.Delete(p.meddlings, i, i+1)
	case roll <= 2 && len(p.meddlings) < maxMeddlings:
		p.meddlings = append(p.meddlings, p.meddlings[i])
		a.chooseMessages(&p.meddlings[len(p.meddlings)-1], p.slot)
	case roll <= 4 && p.meddlings[i].By != 0:
		// This is how it creeps up to a threshold.
		p.meddlings[i].By = a.between(p.meddlings[i].By*2/3, min(p.meddlings[i].By*2, time.Minute))
	default:
		changes := a.changes()
		changes[a.IntN(len(changes))](&p.meddlings[i], p.slot)
	}
	return p
}

// changes choose anew which messages, what is done to them, and when.
func (a *attacker) changes() []func(*Step, int) {
	return []func(*Step, int){a.chooseMessages, a.chooseDelay, a.chooseRhythm}
}

func (a *attacker) chooseMessages(step *Step, slot int) {
	kinds := slices.Concat(memberKinds, clientKinds)
	step.Messages, step.From, step.To = Names{kinds[a.IntN(len(kinds))]}, nil, nil
	if slices.Contains(clientKinds, step.Messages[0]) {
		return
	}
	var peers Names
	for _, index := range a.Perm(a.brokers)[:1+a.IntN(a.brokers)] {
		if index+1 != slot {
			peers = append(peers, strconv.Itoa(index+1))
		}
	}
	// Requests are forwarded to a leader, and all else that matters is sent by it.
	if slices.Sort(peers); step.Messages[0] == "forward" || a.IntN(4) == 0 {
		step.From = peers
	} else {
		step.To = peers
	}
}

func (a *attacker) chooseDelay(step *Step, _ int) {
	if step.By = 0; a.IntN(3) > 0 {
		step.By = a.between(2*time.Millisecond, time.Second)
	}
}

func (a *attacker) chooseRhythm(step *Step, _ int) {
	if step.Every, step.For, step.After = 0, 0, 0; a.IntN(2) == 0 {
		step.Every = a.between(100*time.Millisecond, 4*time.Second)
		step.For, step.After = a.between(step.Every/10, step.Every), a.between(step.Every/10, step.Every)
	}
}

// between is as likely to fall in any doubling of the range, since the thresholds to be found are of every size.
func (a *attacker) between(least, most time.Duration) time.Duration {
	span := float64(least) * math.Pow(float64(most)/float64(least), a.Float64())
	return max(time.Duration(span).Truncate(time.Millisecond), time.Millisecond)
}
