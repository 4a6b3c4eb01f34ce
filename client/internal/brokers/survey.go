package brokers

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/client/internal/failure"
	"github.com/tocsin/tocsin/client/internal/tally"
	"github.com/tocsin/tocsin/signing"
)

// SurveyTimeout is how long one round of questions waits for a silent broker.
const SurveyTimeout = 2 * time.Second

var (
	// ErrNoAnswer stands for a broker that stayed silent.
	ErrNoAnswer = errors.New("no answer")
	errNoKey    = errors.New("it has no signing key at the moment")
)

// An Answer is one broker's reply to Status.
type Answer struct {
	Slot   int
	Roster *signing.Roster
	// Head is set exactly when Err is nil.
	Head   *api.Head
	Report *api.SignedReport
	Err    error
}

func (c *Set) ask(ctx context.Context, slot int) Answer {
	broker, err := c.Connection(slot)
	if err != nil {
		return Answer{Slot: slot, Err: err}
	}
	var remote peer.Peer
	nonce := []byte(rand.Text())
	reply, err := broker.Status(ctx, &api.StatusRequest{Nonce: nonce}, grpc.Peer(&remote))
	if err != nil {
		return Answer{Slot: slot, Err: err}
	}
	got := Answer{Slot: slot, Report: reply.Report}
	if reply.Roster == nil {
		got.Err = errors.New("it has no roster yet")
	} else if got.Roster, got.Err = c.Trust.Learn(reply.Roster); got.Err == nil {
		got.Head, got.Err = verifyHead(got.Roster, slot, &remote, reply.Head, nonce)
	}
	return got
}

func verifyHead(roster *signing.Roster, slot int, remote *peer.Peer, signed *api.Attestation, nonce []byte) (*api.Head, error) {
	if !IsMember(roster, slot, remote) {
		return nil, ErrNotMember
	}
	if signed == nil {
		return nil, errNoKey
	}
	if err := roster.VerifyAttestation(slot, signing.HeadStatement, signed); err != nil {
		return nil, err
	}
	head := new(api.Head)
	if err := proto.Unmarshal(signed.Body, head); err != nil || !bytes.Equal(head.Nonce, nonce) {
		return nil, errors.New("it answered another question")
	}
	if head.Lock != nil {
		if _, err := roster.VerifyQuorum(signing.Witness, head.Lock); err != nil {
			return nil, fmt.Errorf("its lock is %w", err)
		}
	}
	return head, nil
}

// A Survey holds one answer from each slot. Only those under the highest roster have a head.
type Survey struct {
	// Roster is nil if no broker has ever shown one.
	Roster  *signing.Roster
	Answers []Answer
	Heads   []*api.Head
}

// Survey asks every slot at once. It returns when enough is satisfied, all have answered or the timeout
// has passed, and at most grace after a quorum has answered: one silent broker must not hold it up.
func (c *Set) Survey(ctx context.Context, timeout, grace time.Duration, enough func(*Survey) bool) *Survey {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The cluster file may be from before a restore that changed the number of slots. The first roster tells.
	for {
		if found, resized := c.survey(ctx, c.Slots(), grace, enough); !resized {
			return found
		}
	}
}

func (c *Set) survey(ctx context.Context, slots int, grace time.Duration, enough func(*Survey) bool) (found *Survey, resized bool) {
	answers := make([]Answer, slots)
	arrivals := make(chan Answer, len(answers))
	for i := range answers {
		answers[i] = Answer{Slot: i + 1, Err: ErrNoAnswer}
		if !c.Spawn(func() { arrivals <- c.ask(ctx, i+1) }) {
			arrivals <- Answer{Slot: i + 1, Err: failure.ErrClosed}
		}
	}
	found = c.judge(answers)
	var graceOver <-chan time.Time
	for arrived := 1; arrived <= len(answers); arrived++ {
		select {
		case got := <-arrivals:
			answers[got.Slot-1] = got
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				c.Doubt(got.Slot)
			}
		case <-graceOver:
			for _, got := range answers {
				if errors.Is(got.Err, ErrNoAnswer) {
					c.Doubt(got.Slot)
				}
			}
			return found, false
		}
		if found = c.judge(answers); found.Roster != nil && len(found.Roster.Members) != slots {
			return nil, true
		}
		if enough(found) {
			break
		}
		if graceOver == nil && arrived > 2*(len(answers)-1)/3 {
			graceOver = time.After(grace)
		}
	}
	return found, false
}

func (c *Set) judge(answers []Answer) *Survey {
	found := &Survey{Answers: slices.Clone(answers)}
	found.Roster, _ = c.Trust.Current()
	for i := range found.Answers {
		got := &found.Answers[i]
		if got.Err != nil {
			continue
		}
		if got.Err = c.Trust.CheckCurrent(got.Roster); got.Err == nil && got.Roster.Hash != found.Roster.Hash {
			got.Err = errors.New("the epoch has just changed")
		}
		if got.Err != nil {
			got.Head = nil
			continue
		}
		found.Heads = append(found.Heads, got.Head)
	}
	return found
}

// HasQuorum reports whether a quorum of the highest roster has answered.
func (s *Survey) HasQuorum() bool { return s.Roster != nil && len(s.Heads) >= s.Roster.Quorum() }

// HonestBound returns the (f+1)th highest of a figure: at least one honest broker gave that much.
func (s *Survey) HonestBound(figure func(*api.Head) uint64) uint64 {
	figures := make([]uint64, len(s.Heads))
	for i, head := range s.Heads {
		figures[i] = figure(head)
	}
	return tally.NthHighest(figures, s.Roster.Faults()+1)
}

// Clock returns the median time. The client's own clock stands in for those that a quorum lacks, so it always lies between honest ones.
func (s *Survey) Clock() time.Time {
	var times []int64
	for _, head := range s.Heads {
		times = append(times, head.Time)
	}
	for len(times) < 2*(len(s.Answers)-1)/3+1 {
		times = append(times, time.Now().UnixNano())
	}
	slices.Sort(times)
	return time.Unix(0, times[len(times)/2])
}

// Leader returns the slot that f+1 brokers name, or 0.
func (s *Survey) Leader() int {
	votes := map[uint32]int{}
	for _, head := range s.Heads {
		if votes[head.Leader]++; votes[head.Leader] > s.Roster.Faults() && s.Roster.Member(int(head.Leader)) != nil {
			return int(head.Leader)
		}
	}
	return 0
}

// Trouble says who did not answer properly.
func (s *Survey) Trouble() string {
	var causes []string
	for _, got := range s.Answers {
		if got.Err != nil {
			causes = append(causes, fmt.Sprintf("slot %d: %s", got.Slot, Brief(got.Err)))
		}
	}
	return TooFew(len(s.Heads), len(s.Answers), causes)
}

// TooFew words the lack of a quorum.
func TooFew(answering, slots int, causes []string) string {
	text := fmt.Sprintf("%d of %d brokers answer, and a quorum is %d", answering, slots, 2*(slots-1)/3+1)
	if answering == 0 {
		text = "the cluster is unreachable: " + text
	}
	if len(causes) > 0 {
		text += " (" + strings.Join(causes, "; ") + ")"
	}
	return text
}
