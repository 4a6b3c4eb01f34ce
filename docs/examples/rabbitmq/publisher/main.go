// Command publisher sends numbered messages to a quorum queue, one at a time and each until it is confirmed.
// When it is interrupted it reads the queue back, and fails if a confirmed message is missing.
//
//	AMQP_USER=name AMQP_PASSWORD=secret publisher HOST...
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	queue = "renewal"
	pause = 10 * time.Millisecond
	// patience is how long a node may take to answer before the next is tried.
	patience = 5 * time.Second
	// lastWord ends the queue, so that reading back never depends on a wait.
	lastWord = "end"
	giveUp   = 2 * time.Minute
)

// A session is a connection to any one of the hosts.
type session struct {
	// mark starts each message of this run. Those of an earlier run come back if its last acknowledgements were lost.
	mark    string
	hosts   []string
	next    int
	conn    *amqp.Connection
	channel *amqp.Channel
}

func (s *session) connect() (err error) {
	s.next++
	s.conn, err = amqp.DialConfig("amqp://"+net.JoinHostPort(s.hosts[s.next%len(s.hosts)], "5672"), amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: os.Getenv("AMQP_USER"), Password: os.Getenv("AMQP_PASSWORD")}},
		Dial: amqp.DefaultDial(patience),
	})
	if err != nil {
		s.conn = nil
		return err
	}
	if s.channel, err = s.conn.Channel(); err != nil {
		return err
	}
	if _, err := s.channel.QueueDeclare(queue, true, false, false, false, amqp.Table{"x-queue-type": "quorum"}); err != nil {
		return err
	}
	return s.channel.Confirm(false)
}

func (s *session) try(body string) error {
	if s.conn == nil {
		if err := s.connect(); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	pending, err := s.channel.PublishWithDeferredConfirmWithContext(ctx, "", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(s.mark + body)})
	if err != nil {
		return err
	}
	if confirmed, err := pending.WaitContext(ctx); !confirmed {
		return errors.Join(errors.New("it was not confirmed"), err)
	}
	return nil
}

func (s *session) send(body string) error {
	for began := time.Now(); ; time.Sleep(pause) {
		err := s.try(body)
		if err == nil || time.Since(began) > giveUp {
			return err
		}
		if s.conn != nil {
			_ = s.conn.CloseDeadline(time.Now().Add(pause)) // It has failed already.
			s.conn = nil
		}
	}
}

// readBack empties the queue, and counts how often each message was in it.
func (s *session) readBack() (map[string]int, error) {
	if err := errors.Join(s.send(lastWord), s.channel.Qos(1000, 0, false)); err != nil {
		return nil, err
	}
	deliveries, err := s.channel.Consume(queue, "", false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	seen := map[string]int{}
	for delivery := range deliveries {
		body, ours := strings.CutPrefix(string(delivery.Body), s.mark)
		if err := delivery.Ack(false); err != nil || ours && body == lastWord {
			return seen, errors.Join(err, s.conn.Close())
		}
		if ours {
			seen[body]++
		}
	}
	return nil, errors.New("the connection ended before the queue did")
}

func run(ctx context.Context, s *session) error {
	var last time.Time
	var longestGap time.Duration
	confirmed := 0
	for ; ctx.Err() == nil; time.Sleep(pause) {
		if err := s.send(strconv.Itoa(confirmed)); err != nil {
			return err
		}
		if confirmed == 0 {
			fmt.Println("publishing")
		} else {
			longestGap = max(longestGap, time.Since(last))
		}
		confirmed, last = confirmed+1, time.Now()
	}
	seen, err := s.readBack()
	if err != nil {
		return err
	}
	lost, repeated := 0, 0
	for n := range confirmed {
		if count := seen[strconv.Itoa(n)]; count == 0 {
			lost++
		} else {
			repeated += count - 1
		}
	}
	fmt.Printf("%d confirmed, %d lost, %d repeated; longest gap %v\n", confirmed, lost, repeated, longestGap.Round(time.Millisecond))
	if lost > 0 {
		return errors.New("confirmed messages were lost")
	}
	return nil
}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: publisher HOST...")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, &session{mark: rand.Text(), hosts: os.Args[1:]})
	if stop(); err != nil {
		log.Fatal(err)
	}
}
