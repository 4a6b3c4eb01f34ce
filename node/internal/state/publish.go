package state

import (
	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/node/internal/pinned"
	"github.com/tocsin/tocsin/node/internal/policy"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/notification"
)

func (s *State) decidePublish(request *signing.Request, publisher string, at int64, surveys *surveyCache) *api.Outcome {
	channel := request.Body.GetPublish().Channel
	gate, refusal := s.gateFor(channel, publisher, at)
	if refusal != nil {
		return refusedByPolicy(refusal)
	}
	if request.Body.GetPublish().Packed && s.follows(Semantics2) && gate != nil && gate.OrderMatters() {
		return refuse(RefusedOrderMatters, "this channel's rules read fluents, so separate calls need separate requests")
	}
	outcome := &api.Outcome{FirstOffset: s.tips[channel].Offset + 1}
	survey := &survey{request: request.Hash}
	offset := outcome.FirstOffset
	var inBatch map[fingerprint]*sighting
	var view notification.View
	for i, item := range Items(request) {
		err := view.Parse(item[signing.SaltSize:])
		if err == nil && s.follows(Semantics2) {
			err = view.Validate()
		} else if err == nil {
			err = view.ValidateWithoutLists()
		}
		if err != nil {
			return refuse(RefusedInvalidNotification, "notification %d: %s", i+1, pinned.Escape(err.Error()))
		}
		if gate != nil {
			if refusal := gate.Check(&view); refusal != nil {
				return refuse(refusal.Reason, "notification %d: %s", i+1, refusal.Detail)
			}
		}
		survey.add(&view)
		if len(view.ID) == 0 {
			offset++
			continue
		}
		seen := s.newSighting(publisher, channel, &view, offset, at)
		first := inBatch[seen.id()]
		if first == nil {
			first = s.ids.find(publisher, seen.id(), at)
		}
		switch {
		case first == nil:
			if inBatch == nil {
				inBatch = map[fingerprint]*sighting{}
			}
			inBatch[seen.id()] = &seen
			offset++
		case first.content() == seen.content():
			outcome.Duplicates = append(outcome.Duplicates, i)
			outcome.DuplicateOffsets = append(outcome.DuplicateOffsets, first.offset())
		default:
			outcome.Conflicts = append(outcome.Conflicts, i)
		}
	}
	surveys.store(survey)
	return outcome
}

// gateFor returns neither a gate nor a refusal for the canary, which no policy can stop.
func (s *State) gateFor(channel, publisher string, at int64) (*policy.Gate, *policy.Refusal) {
	switch {
	case channel == CanaryChannel && publisher == RefresherPrincipal:
		return nil, nil
	case IsSystem(channel):
		return nil, &policy.Refusal{Reason: RefusedNotPermitted, Detail: "channels that start with $ are the cluster's own"}
	case publisher == RefresherPrincipal:
		return nil, &policy.Refusal{Reason: RefusedNotPermitted, Detail: "the refresher publishes only on " + CanaryChannel}
	}
	return s.context.Publisher(channel, publisher, at)
}

func (s *State) applyPublish(entry *consensus.Entry, surveys *surveyCache) {
	channel, outcome := entry.Request.Body.GetPublish().Channel, entry.Record.Outcome
	observed := !IsSystem(channel) && s.context.Observes(channel)
	if !observed && !surveys.of(entry.Request).hasIDs {
		return
	}
	offset := outcome.FirstOffset
	var view notification.View
	for i, item := range NewItems(entry) {
		encoded := item[signing.SaltSize:]
		if view.Parse(encoded) == nil && len(view.ID) > 0 {
			seen := s.newSighting(outcome.Principal, channel, &view, offset, s.time)
			s.ids.add(outcome.Principal, &seen)
		}
		if observed {
			s.context.Observe(&policy.Event{
				Position: policy.Position{Record: entry.Index, Item: i}, Time: s.time,
				Channel: channel, Publisher: outcome.Principal, Notification: encoded,
			})
		}
		offset++
	}
	s.ids.trim()
}
