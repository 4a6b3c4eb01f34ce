package state

import (
	"slices"
	"sync/atomic"

	"github.com/tocsin/tocsin/consensus"
	"github.com/tocsin/tocsin/signing"
	"github.com/tocsin/tocsin/signing/notification"
)

// maxServiceTags keeps a batch from costing a stored key for each notification.
const maxServiceTags = 64

// A survey is what Apply and Tags need to know of a batch. It depends on the items alone.
type survey struct {
	request signing.Hash
	hasIDs  bool
	// services stops one past maxServiceTags.
	services []string
	previous int
}

func (s *survey) add(view *notification.View) {
	s.hasIDs = s.hasIDs || len(view.ID) > 0
	if n := len(s.services); n > maxServiceTags || n > 0 && s.services[s.previous] == string(view.Service) {
		return
	}
	s.previous = slices.IndexFunc(s.services, func(service string) bool { return service == string(view.Service) })
	if s.previous < 0 {
		s.previous, s.services = len(s.services), append(s.services, string(view.Service))
	}
}

func (s *survey) appendServiceTags(tags []consensus.Tag, channel string) []consensus.Tag {
	if len(s.services) > maxServiceTags {
		return append(tags, MixedTag(channel))
	}
	for _, service := range s.services {
		tags = append(tags, ServiceTag(channel, service))
	}
	return tags
}

// A surveyCache lets Decide, Apply and Tags parse a batch once between them.
type surveyCache struct {
	slots [256]atomic.Pointer[survey]
}

func (c *surveyCache) store(s *survey) { c.slots[s.request[len(s.request)-1]].Store(s) }

// of surveys an accepted batch.
func (c *surveyCache) of(request *signing.Request) *survey {
	if s := c.slots[request.Hash[len(request.Hash)-1]].Load(); s != nil && s.request == request.Hash {
		return s
	}
	s := &survey{request: request.Hash}
	var view notification.View
	for _, item := range Items(request) {
		if view.Parse(item[signing.SaltSize:]) == nil {
			s.add(&view)
		}
	}
	c.store(s)
	return s
}
