package source

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/tocsin/tocsin/client/gateway/internal/aside"
	"github.com/tocsin/tocsin/client/gateway/internal/backoff"
	"github.com/tocsin/tocsin/internal/disk"
	"github.com/tocsin/tocsin/internal/exactjson"
	"github.com/tocsin/tocsin/internal/wait"
)

const (
	maxSyslogBytes   = 64 << 10
	maxSenders       = 256
	handshakeTimeout = 10 * time.Second
	// The spool is at most so many files of about this size.
	maxSpoolFiles  = 64
	spoolFileBytes = 4 << 20
	// spoolQueue is how many messages may wait for the disk.
	spoolQueue = 256
)

// SyslogProgram makes a notification of each message, unless the input has a program of its own.
//
//go:embed syslog.jq
var SyslogProgram string

// A Syslog listens for messages of RFC 5424 or RFC 3164. Their senders wait for no answer, so each is
// written to a spool in the state folder at once, and the spool is followed like any log.
type Syslog struct {
	// Listen is udp://HOST:PORT, tcp://HOST:PORT or tls://HOST:PORT.
	Listen string
	TLS    *tls.Config
	// Allow, if there are any, are the only senders.
	Allow []netip.Prefix

	spool    Follow
	messages chan []byte
	stop     context.CancelFunc
	// receivers end before the writer, which stores what they have queued.
	receivers, writer sync.WaitGroup
}

// Check refuses to hear just anyone beyond loopback.
func (s *Syslog) Check() error {
	_, _, err := s.address()
	return err
}

func (s *Syslog) address() (scheme, address string, err error) {
	target, err := url.Parse(s.Listen)
	if err != nil || !slices.Contains([]string{"udp", "tcp", "tls"}, target.Scheme) {
		return "", "", errors.New("listen is udp://ADDRESS:PORT, tcp://ADDRESS:PORT or tls://ADDRESS:PORT")
	}
	local, err := netip.ParseAddrPort(strings.Replace(target.Host, "localhost:", "127.0.0.1:", 1))
	secure := target.Scheme == "tls"
	switch {
	case err != nil:
		err = errors.New("listen needs an IP address and a port, such as udp://127.0.0.1:5514")
	case secure && len(s.TLS.Certificates) == 0:
		err = errors.New("tls:// needs cert_file and key_file")
	case !secure && (len(s.TLS.Certificates) > 0 || s.TLS.RootCAs != nil):
		err = errors.New("certificates need tls://")
	case !local.Addr().IsLoopback() && len(s.Allow) == 0 && s.TLS.RootCAs == nil:
		err = errors.New("beyond loopback, say who may send: list networks under allow, or give tls:// a ca_file for their certificates")
	}
	return target.Scheme, local.String(), err
}

func (s *Syslog) open(in *Input) error {
	scheme, address, err := s.address()
	if err != nil {
		return err
	}
	s.spool = Follow{Path: in.path + ".spool", FromStart: true, spool: true}
	if err := s.spool.open(in); err != nil {
		return err
	}
	var ctx context.Context
	ctx, s.stop = context.WithCancel(context.Background())
	s.messages = make(chan []byte, spoolQueue)
	if scheme == "udp" {
		err = s.listenForPackets(ctx, address)
	} else {
		err = s.listenForStreams(ctx, in, address, scheme == "tls")
	}
	if err != nil {
		s.stop()
		return err
	}
	s.writer.Go(func() { s.write(ctx, in) })
	return nil
}

func (s *Syslog) run(ctx context.Context, in *Input) error { return s.spool.run(ctx, in) }

func (s *Syslog) close() {
	s.stop()
	s.receivers.Wait()
	close(s.messages)
	s.writer.Wait()
	s.spool.close()
}

func (s *Syslog) admits(sender net.Addr) (string, bool) {
	remote, _ := netip.ParseAddrPort(sender.String())
	address := remote.Addr().Unmap().WithZone("")
	return address.String(), len(s.Allow) == 0 || slices.ContainsFunc(s.Allow, func(network netip.Prefix) bool { return network.Contains(address) })
}

func (s *Syslog) listenForPackets(ctx context.Context, address string) error {
	socket, err := net.ListenPacket("udp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	s.receivers.Go(func() {
		for buffer := make([]byte, maxSyslogBytes); ctx.Err() == nil; {
			if count, sender, err := socket.ReadFrom(buffer); err != nil {
				wait.Sleep(ctx, lookEvery)
			} else if peer, admitted := s.admits(sender); admitted {
				s.receive(buffer[:count], peer)
			}
		}
	})
	return nil
}

func (s *Syslog) listenForStreams(ctx context.Context, in *Input, address string, secure bool) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	listener = netutil.LimitListener(listener, maxSenders)
	if config := s.TLS.Clone(); secure {
		if config.ClientCAs = config.RootCAs; config.ClientCAs != nil {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
		listener = tls.NewListener(listener, config)
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	s.receivers.Go(func() {
		for ctx.Err() == nil {
			if connection, err := listener.Accept(); err != nil {
				wait.Sleep(ctx, lookEvery)
			} else {
				s.receivers.Go(func() { s.serve(ctx, in, connection) })
			}
		}
	})
	return nil
}

func (s *Syslog) serve(ctx context.Context, in *Input, connection net.Conn) {
	defer connection.Close()
	defer context.AfterFunc(ctx, func() { _ = connection.Close() })()
	peer, admitted := s.admits(connection.RemoteAddr())
	if !admitted {
		return
	}
	var err error
	if secure, ok := connection.(*tls.Conn); ok {
		bounded, cancel := context.WithTimeout(ctx, handshakeTimeout)
		err = secure.HandshakeContext(bounded)
		cancel()
	}
	if err == nil {
		frames := bufio.NewScanner(connection)
		frames.Buffer(nil, maxSyslogBytes+16)
		for frames.Split(splitFrames); frames.Scan(); {
			s.receive(frames.Bytes(), peer)
		}
		err = frames.Err()
	}
	if err != nil && ctx.Err() == nil {
		in.Meter.Failures.Add(1)
		in.Logger.Warn("a sender's connection is closed", "peer", peer, "error", err, "limit_bytes", maxSyslogBytes)
	}
}

// splitFrames reads both framings of RFC 6587: a length and a space before the message, or a line end or a zero byte after it.
func splitFrames(data []byte, atEOF bool) (advance int, frame []byte, err error) {
	digits, rest, found := bytes.Cut(data[:min(len(data), 10)], []byte(" <"))
	size, notCounted := strconv.ParseUint(string(digits), 10, 31)
	if !found || notCounted != nil {
		if end := bytes.IndexAny(data, "\n\x00"); end >= 0 {
			return end + 1, data[:end], nil
		}
		return bufio.ScanLines(data, atEOF)
	}
	start := min(len(data), 10) - len(rest) - 1
	switch end := start + int(size); {
	case size > maxSyslogBytes:
		return 0, nil, bufio.ErrTooLong
	case end <= len(data):
		return end, data[start:end], nil
	case atEOF:
		return len(data), data[start:], nil
	}
	return 0, nil, nil
}

func (s *Syslog) receive(text []byte, peer string) {
	if text = bytes.TrimRight(text, "\r\n\x00"); len(text) > 0 {
		line, _ := exactjson.Line(parseSyslog(text, peer, time.Now())) // It holds only text and small numbers.
		s.messages <- line
	}
}

// write stores the messages that have gathered with one sync. While it cannot, senders wait, and packets are lost.
func (s *Syslog) write(ctx context.Context, in *Input) {
	for lines := range s.messages {
		for len(s.messages) > 0 && len(lines) < spoolFileBytes {
			lines = append(lines, <-s.messages...)
		}
		for pause := (backoff.Pause{}); ; {
			err := s.store(lines)
			if err == nil {
				break
			}
			if in.fail(err); !pause.Wait(ctx, 0) {
				in.Meter.Gaps.Add(1)
				break
			}
		}
	}
}

func (s *Syslog) store(lines []byte) error {
	if info, err := os.Stat(s.spool.Path); err == nil && info.Size() >= spoolFileBytes {
		if len(s.spool.rotated()) >= maxSpoolFiles {
			return fmt.Errorf("the spool holds its limit of %d bytes that are not yet published", maxSpoolFiles*spoolFileBytes)
		}
		if err := disk.Rename(s.spool.Path, fmt.Sprintf("%s.%d", s.spool.Path, time.Now().UnixNano())); err != nil {
			return err
		}
	}
	return aside.AppendLines(s.spool.Path, lines)
}
