// Package union makes one cloud of parts that fail separately, such as hosts or providers.
//
// A part that does not answer must not take the others with it, and must not pass for empty either: a refresher that
// takes over counts on every server being listed. So its servers are listed as [cloud.Unreachable], as they were last
// seen. Where none was seen, a stand-in is listed for whatever may be there.
package union

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tocsin/tocsin/refresh/cloud"
)

// listLimit is how long one part may hold up a listing.
const listLimit = 90 * time.Second

// A Part is one of the clouds.
type Part struct {
	Name string
	cloud.Cloud
	// Slots are those that it alone serves, if any.
	Slots []int
}

// A Union is a [cloud.Cloud] but for the choice of where to boot.
type Union struct {
	parts []Part
	mu    sync.Mutex
	// seen and down hold, for each part, its servers and why it did not answer when it was last asked.
	seen [][]cloud.Server
	down []error
}

// New asks nothing of the parts.
func New(parts []Part) *Union {
	return &Union{parts: parts, seen: make([][]cloud.Server, len(parts)), down: make([]error, len(parts))}
}

// Survey lists one part.
func (u *Union) Survey(ctx context.Context, part int) ([]cloud.Server, error) {
	bounded, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	servers, err := u.parts[part].List(bounded)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.down[part] = u.blame(part, err); err == nil {
		u.seen[part] = slices.Clone(servers)
	}
	return servers, u.down[part]
}

func (u *Union) blame(part int, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", u.parts[part].Name, err)
}

// SurveyAll lists every part at once, and returns the error of each.
func (u *Union) SurveyAll(ctx context.Context) []error {
	errs := make([]error, len(u.parts))
	var group sync.WaitGroup
	for part := range u.parts {
		group.Go(func() { _, errs[part] = u.Survey(ctx, part) })
	}
	group.Wait()
	return errs
}

// List implements [cloud.Cloud]. It fails only if no part answers.
func (u *Union) List(ctx context.Context) ([]cloud.Server, error) {
	if errs := u.SurveyAll(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	} else if !slices.Contains(errs, nil) {
		return nil, errors.Join(errs...)
	}
	var all []cloud.Server
	for part := range u.parts {
		for _, server := range u.view(part) {
			// A boot that was cut short on one part may have been repeated on another.
			if i := slices.IndexFunc(all, named(server.Instance)); i < 0 {
				all = append(all, server)
			} else if all[i].State != cloud.Running {
				all[i] = server
			}
		}
	}
	return all, nil
}

func named(instance string) func(cloud.Server) bool {
	return func(server cloud.Server) bool { return server.Instance == instance }
}

// view is what List says of one part.
func (u *Union) view(part int) []cloud.Server {
	u.mu.Lock()
	defer u.mu.Unlock()
	servers, name := slices.Clone(u.seen[part]), u.parts[part].Name
	if u.down[part] == nil {
		return servers
	}
	servers = slices.DeleteFunc(servers, func(server cloud.Server) bool { return server.State == cloud.Quarantined })
	for _, slot := range u.parts[part].Slots {
		if !slices.ContainsFunc(servers, func(server cloud.Server) bool { return server.Slot == slot }) {
			servers = append(servers, cloud.Server{Instance: fmt.Sprintf("(slot %d on %s)", slot, name), Slot: slot})
		}
	}
	if len(servers) == 0 {
		servers = append(servers, cloud.Server{Instance: fmt.Sprintf("(whatever is on %s)", name)})
	}
	for i := range servers {
		servers[i].State, servers[i].Problem = cloud.Unreachable, u.down[part].Error()
	}
	return servers
}

// Holders returns the parts that had the instance when they were last listed.
func (u *Union) Holders(instance string) (parts []int) {
	for part := range u.parts {
		if slices.ContainsFunc(u.view(part), named(instance)) {
			parts = append(parts, part)
		}
	}
	return parts
}

// SeenEmpty reports whether a part answered when it was last listed, and had no server.
func (u *Union) SeenEmpty(part int) bool { return len(u.view(part)) == 0 }

// BootOn boots on a part only if it answers, so that attempts during an outage leave nothing that cannot be deleted.
func (u *Union) BootOn(ctx context.Context, part int, spec cloud.Spec) (cloud.Server, error) {
	if _, err := u.Survey(ctx, part); err != nil {
		return cloud.Server{}, err
	}
	server, err := u.parts[part].Boot(ctx, spec)
	if err == nil {
		u.forget(part, server.Instance)
		u.mu.Lock()
		u.seen[part] = append(u.seen[part], server)
		u.mu.Unlock()
	}
	return server, u.blame(part, err)
}

func (u *Union) forget(part int, instance string) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.seen[part] = slices.DeleteFunc(u.seen[part], named(instance))
}

// wherever makes a call on each part that has the instance, and reports whether any has.
func (u *Union) wherever(ctx context.Context, instance string, call func(part int) error) (found bool, err error) {
	holders := u.Holders(instance)
	if len(holders) == 0 {
		u.SurveyAll(ctx)
		holders = u.Holders(instance)
	}
	for _, part := range holders {
		u.mu.Lock()
		down := u.down[part]
		u.mu.Unlock()
		if down != nil {
			servers, stillDown := u.Survey(ctx, part)
			if err = errors.Join(err, stillDown); !slices.ContainsFunc(servers, named(instance)) {
				continue
			}
		}
		found, err = true, errors.Join(err, u.blame(part, call(part)))
	}
	return found, errors.Join(err, ctx.Err())
}

func (u *Union) onExisting(ctx context.Context, instance string, call func(part int) error) error {
	found, err := u.wherever(ctx, instance, call)
	if !found && err == nil {
		return fmt.Errorf("%s is nowhere that answers", instance)
	}
	return err
}

// MoveAddress implements [cloud.Cloud].
func (u *Union) MoveAddress(ctx context.Context, slot int, instance string) error {
	return u.onExisting(ctx, instance, func(part int) error { return u.parts[part].MoveAddress(ctx, slot, instance) })
}

// Quarantine implements [cloud.Cloud].
func (u *Union) Quarantine(ctx context.Context, instance string) error {
	return u.onExisting(ctx, instance, func(part int) error { return u.parts[part].Quarantine(ctx, instance) })
}

// ReadLog implements [cloud.LogReader], for the parts that do.
func (u *Union) ReadLog(ctx context.Context, instance string) (log string, err error) {
	_, err = u.wherever(ctx, instance, func(part int) (err error) {
		if reader, ok := u.parts[part].Cloud.(cloud.LogReader); ok && log == "" {
			log, err = reader.ReadLog(ctx, instance)
		}
		return err
	})
	return log, err
}

// Delete implements [cloud.Cloud]. An instance that no part is known to have counts as deleted even while a part is
// down. If it was there, List shows it once the part is back, and it is deleted then as a stray.
func (u *Union) Delete(ctx context.Context, instance string) error {
	_, err := u.wherever(ctx, instance, func(part int) error {
		err := u.parts[part].Delete(ctx, instance)
		if err == nil {
			u.forget(part, instance)
		}
		return err
	})
	return err
}
