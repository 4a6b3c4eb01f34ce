package client

import (
	"context"
	"errors"
	"fmt"
)

// The kinds of failure. Test for them with [errors.Is]; [Error] gives the details.
var (
	// ErrInvalid means that the input is wrong and nothing was sent. Correct it.
	ErrInvalid = errors.New("invalid")
	// ErrRefused is the final verdict of a quorum, such as a missing permission. Asking again changes nothing.
	ErrRefused = errors.New("refused")
	// ErrRejected means that the brokers would not consider the request. Check the key and the cluster file.
	ErrRejected = errors.New("rejected")
	// ErrConflict means that the notification's ID was already used for other content.
	ErrConflict = errors.New("conflict")
	// ErrUnknown means that the request was sent and may yet take effect.
	// Publishing it again is safe if it has an ID.
	ErrUnknown = errors.New("unknown")
	// ErrUnavailable means that nothing was done, because too few brokers answer. Try again later.
	ErrUnavailable = errors.New("unavailable")
	// ErrGap means that the cluster no longer holds what follows a position. Choose another start.
	ErrGap = errors.New("gap")
	// ErrClosed means that the client, publisher or subscription was closed.
	ErrClosed = errors.New("closed")
)

// An Error is a failure with its cause.
type Error struct {
	// Kind is one of this package's Err values.
	Kind error
	// Reason is a short fixed name, such as "not_permitted" or "unknown_key". It may be empty.
	Reason string
	// Detail is for people.
	Detail string
}

func (e *Error) Error() string {
	text := e.Kind.Error()
	if e.Reason != "" && e.Reason != text {
		text += ": " + e.Reason
	}
	if e.Detail != "" {
		text += ": " + e.Detail
	}
	return text
}

// Unwrap returns the kind.
func (e *Error) Unwrap() error { return e.Kind }

func failure(kind error, format string, args ...any) error {
	return &Error{Kind: kind, Detail: fmt.Sprintf(format, args...)}
}

// withContext makes an error match the context's too, if that has ended.
func withContext(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		return err
	}
	return fmt.Errorf("%w (%w)", err, ctx.Err())
}
