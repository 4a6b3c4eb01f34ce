package schedule

import "slices"

// Place returns the image and zone for a slot's next broker. To lay out a new cluster,
// call it for each slot in turn with the brokers placed so far.
//
// Each is the next in its list among those that the other brokers use least, so that one exploit or
// one outage reaches as few as possible. The image changes whenever there is another to take. The zone
// stays if every move would crowd another zone. If all the listed images have been given up, the
// image is one that a healthy broker runs, so that a failed upgrade does not stop refreshes.
func Place(settings Settings, state State, slot int) (image, zone string) {
	var old Broker
	if i := slices.IndexFunc(state.Brokers, func(b Broker) bool { return b.Slot == slot }); i >= 0 {
		old = state.Brokers[i]
	}
	zone = state.leastUsed(slot, settings.Zones, old.Zone,
		func(b Broker) string { return b.Zone },
		func(string) bool { return true })
	image = state.leastUsed(slot, settings.Images, old.Image,
		func(b Broker) string { return b.Image },
		func(name string) bool { return name != old.Image && state.usable(name) })
	if image != "" || len(settings.Images) == 0 {
		return image, zone
	}
	if slices.Contains(settings.Images, old.Image) && state.usable(old.Image) {
		return old.Image, zone
	}
	return state.provenImage(old, settings.Images[0]), zone
}

func (s State) usable(image string) bool { return !slices.Contains(s.GivenUp, image) }

// leastUsed searches from the name after current, and returns "" if no name is allowed.
func (s State) leastUsed(slot int, names []string, current string, of func(Broker) string, allowed func(string) bool) string {
	best, fewest := "", len(s.Brokers)+1
	start := slices.Index(names, current) + 1
	for i := range names {
		name := names[(start+i)%len(names)]
		users := 0
		for _, broker := range s.Brokers {
			if broker.Slot != slot && of(broker) == name {
				users++
			}
		}
		if users < fewest && allowed(name) {
			best, fewest = name, users
		}
	}
	return best
}

func (s State) provenImage(old Broker, lastResort string) string {
	if old.Slot != 0 && old.Health == Healthy && s.usable(old.Image) {
		return old.Image
	}
	for _, broker := range s.Brokers {
		if broker.Health == Healthy && s.usable(broker.Image) {
			return broker.Image
		}
	}
	if old.Slot != 0 {
		return old.Image
	}
	return lastResort
}
