package client

import (
	"bytes"
	"cmp"
	"context"
	"strings"
)

// A Checked is a valid notification, in the compact form in which it is sent. It lets
// a program check many before it sends the first, without doing that work twice.
type Checked struct {
	channel string
	encoded []byte
}

// Checked is [Notification.Validate], and keeps the result. Later changes to the notification do not reach it.
func (n Notification) Checked() (checked Checked, err error) {
	// The channel may be a small part of a long text, which must not be kept with it.
	err = n.withEncoding(func(encoded []byte) { checked = Checked{strings.Clone(n.Channel), bytes.Clone(encoded)} })
	return checked, err
}

// Size returns the bytes that it holds.
func (c Checked) Size() int { return len(c.channel) + len(c.encoded) }

// Notification decodes it. Its time is then in UTC, and a boolean or a list that was its value is JSON.
func (c Checked) Notification() Notification {
	n, _ := decodeNotification(c.channel, c.encoded) // It has been parsed before.
	return n
}

// SendChecked is [Publisher.Send].
func (p *Publisher) SendChecked(ctx context.Context, c Checked) (Pending, error) {
	// Sealing makes another notification of it, and the zero Checked is not valid.
	if p.box != nil || c.encoded == nil {
		return p.Send(ctx, c.Notification())
	}
	batch, index, err := p.stream.Send(ctx, cmp.Or(c.channel, DefaultChannel), func(b []byte) ([]byte, error) { return append(b, c.encoded...), nil })
	return Pending{batch, index}, err
}
