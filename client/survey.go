package client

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
	"github.com/tocsin/tocsin/signing"
)

// surveyPatience is how long one round of questions waits for a silent broker.
const surveyPatience = 2 * time.Second

var (
	errNoAnswer = errors.New("no answer")
	errNoKey    = errors.New("it has no signing key at the moment")
)

// An answer is one broker's reply to Status.
type answer struct {
	slot   int
	roster *signing.Roster
	// head is set exactly when err is nil.
	head   *api.Head
	report *api.SignedReport
	err    error
}

func (c *Client) ask(ctx context.Context, slot int) answer {
	broker, err := c.connection(slot)
	if err != nil {
		return answer{slot: slot, err: err}
	}
	var remote peer.Peer
	nonce := []byte(rand.Text())
	reply, err := broker.Status(ctx, &api.StatusRequest{Nonce: nonce}, grpc.Peer(&remote))
	if err != nil {
		return answer{slot: slot, err: err}
	}
	got := answer{slot: slot, report: reply.Report}
	if reply.Roster == nil {
		got.err = errors.New("it has no roster yet")
	} else if got.roster, got.err = c.trust.learn(reply.Roster); got.err == nil {
		got.head, got.err = verifyHead(got.roster, slot, &remote, reply.Head, nonce)
	}
	return got
}

func verifyHead(roster *signing.Roster, slot int, remote *peer.Peer, signed *api.Attestation, nonce []byte) (*api.Head, error) {
	if !isMember(roster, slot, remote) {
		return nil, errNotMember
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

// A survey holds one answer from each slot. Only those under the highest roster have a head.
type survey struct {
	// roster is nil if no broker has ever shown one.
	roster  *signing.Roster
	answers []answer
	heads   []*api.Head
}

// survey asks every slot at once. It returns when enough is satisfied, all have answered or patience
// runs out, and at most grace after a quorum has answered: one silent broker must not hold it up.
func (c *Client) survey(ctx context.Context, patience, grace time.Duration, enough func(*survey) bool) *survey {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	answers := make([]answer, c.slots())
	arrivals := make(chan answer, len(answers))
	for i := range answers {
		answers[i] = answer{slot: i + 1, err: errNoAnswer}
		if !c.spawn(func() { arrivals <- c.ask(ctx, i+1) }) {
			arrivals <- answer{slot: i + 1, err: ErrClosed}
		}
	}
	found := c.judge(answers)
	var graceOver <-chan time.Time
	for arrived := 1; arrived <= len(answers); arrived++ {
		select {
		case got := <-arrivals:
			answers[got.slot-1] = got
			if errors.Is(ctx.Err(), context.DeadlineExceeded) {
				c.doubt(got.slot)
			}
		case <-graceOver:
			for _, got := range answers {
				if errors.Is(got.err, errNoAnswer) {
					c.doubt(got.slot)
				}
			}
			return found
		}
		if found = c.judge(answers); enough(found) {
			break
		}
		if graceOver == nil && arrived > 2*(len(answers)-1)/3 {
			graceOver = time.After(grace)
		}
	}
	return found
}

func (c *Client) judge(answers []answer) *survey {
	found := &survey{answers: slices.Clone(answers)}
	found.roster, _ = c.trust.current()
	for i := range found.answers {
		got := &found.answers[i]
		if got.err != nil {
			continue
		}
		if got.err = c.trust.checkCurrent(got.roster); got.err == nil && got.roster.Hash != found.roster.Hash {
			got.err = errors.New("the epoch has just changed")
		}
		if got.err != nil {
			got.head = nil
			continue
		}
		found.heads = append(found.heads, got.head)
	}
	return found
}

// surveyUntil repeats a survey until enough is satisfied or ctx ends, and returns the last whole one.
func (c *Client) surveyUntil(ctx context.Context, enough func(*survey) bool) (last *survey, ok bool) {
	start := time.Now()
	for round := 0; ; round++ {
		// Patience grows so that a slow network gets its answer in the end.
		patience := surveyPatience * time.Duration(1+round/2)
		found := c.survey(ctx, patience, retryDelay(start)*4, enough)
		if enough(found) {
			return found, true
		}
		if last == nil || ctx.Err() == nil {
			last = found
		}
		if c.ctx.Err() != nil || !sleep(ctx, retryDelay(start)) {
			return last, false
		}
	}
}

func (s *survey) hasQuorum() bool { return s.roster != nil && len(s.heads) >= s.roster.Quorum() }

// honestBound returns the (f+1)th highest of a figure: at least one honest broker gave that much.
func (s *survey) honestBound(figure func(*api.Head) uint64) uint64 {
	figures := make([]uint64, len(s.heads))
	for i, head := range s.heads {
		figures[i] = figure(head)
	}
	return nthHighest(figures, s.roster.Faults()+1)
}

// nthHighest counts from 1 and reorders its argument. It returns 0 if there are too few.
func nthHighest(figures []uint64, n int) uint64 {
	if len(figures) < n {
		return 0
	}
	slices.Sort(figures)
	return figures[len(figures)-n]
}

// clock returns the median time. Among a quorum's it lies between honest clocks.
func (s *survey) clock() time.Time {
	var times []int64
	for _, head := range s.heads {
		times = append(times, head.Time)
	}
	if !s.hasQuorum() {
		times = append(times, time.Now().UnixNano())
	}
	slices.Sort(times)
	return time.Unix(0, times[len(times)/2])
}

// leader returns the slot that f+1 brokers name, or 0.
func (s *survey) leader() int {
	votes := map[uint32]int{}
	for _, head := range s.heads {
		if votes[head.Leader]++; votes[head.Leader] > s.roster.Faults() && s.roster.Member(int(head.Leader)) != nil {
			return int(head.Leader)
		}
	}
	return 0
}

// trouble says who did not answer properly.
func (s *survey) trouble() string {
	var causes []string
	for _, got := range s.answers {
		if got.err != nil {
			causes = append(causes, fmt.Sprintf("slot %d: %s", got.slot, brief(got.err)))
		}
	}
	return tooFew(len(s.heads), len(s.answers), causes)
}

func tooFew(answering, slots int, causes []string) string {
	text := fmt.Sprintf("%d of %d brokers answer, and a quorum is %d", answering, slots, 2*(slots-1)/3+1)
	if answering == 0 {
		text = "the cluster is unreachable: " + text
	}
	if len(causes) > 0 {
		text += " (" + strings.Join(causes, "; ") + ")"
	}
	return text
}
