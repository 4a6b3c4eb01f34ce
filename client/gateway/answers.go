package gateway

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway/internal/lane"
	"github.com/tocsin/tocsin/internal/exactjson"
)

// A problem is an error as callers see it.
type problem struct {
	status int
	// Kind says what to do next, Reason is a short fixed name, and Message is for people.
	Kind    string `json:"error"`
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message"`
	// results are those of a publish that failed in part.
	results []result
}

func (p *problem) Error() string { return p.Message }

// refusal is the gateway's own: the cluster has heard nothing of the call.
func refusal(status int, reason, format string, args ...any) *problem {
	kind := "invalid"
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		kind = "denied"
	case http.StatusTooManyRequests:
		kind = "unavailable"
	}
	return &problem{status: status, Kind: kind, Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func invalid(format string, args ...any) *problem {
	return refusal(http.StatusBadRequest, "", format, args...)
}

var statusOfKind = map[error]int{
	client.ErrInvalid: http.StatusBadRequest, client.ErrRefused: http.StatusForbidden, client.ErrConflict: http.StatusConflict,
	client.ErrGap: http.StatusGone, client.ErrRejected: http.StatusBadGateway, client.ErrUnknown: http.StatusGatewayTimeout,
}

var codeOfStatus = map[int]codes.Code{
	http.StatusBadRequest: codes.InvalidArgument, http.StatusUnauthorized: codes.Unauthenticated, http.StatusForbidden: codes.PermissionDenied,
	http.StatusGone: codes.OutOfRange, http.StatusTooManyRequests: codes.ResourceExhausted, http.StatusBadGateway: codes.FailedPrecondition,
	http.StatusConflict: codes.AlreadyExists, http.StatusGatewayTimeout: codes.Unknown, http.StatusServiceUnavailable: codes.Unavailable,
}

func problemOf(err error) *problem {
	var own *problem
	if errors.As(err, &own) {
		return own
	} else if errors.Is(err, lane.ErrBusy) {
		return errBusy
	}
	found := &problem{status: http.StatusServiceUnavailable, Kind: client.ErrUnavailable.Error(), Message: err.Error()}
	if known := (*client.Error)(nil); errors.As(err, &known) {
		if found.Reason = known.Reason; statusOfKind[known.Kind] != 0 {
			found.status, found.Kind = statusOfKind[known.Kind], known.Kind.Error()
		}
	}
	return found
}

func (p *problem) write(w http.ResponseWriter, r *http.Request) {
	if isRPC(r) {
		w.Header().Set("Content-Type", "application/grpc")
		w.Header().Set("Grpc-Status", fmt.Sprintf("%d", codeOfStatus[p.status]))
		w.Header().Set("Grpc-Message", p.Message)
		return
	}
	if isEventSource(r) && (p.Kind == client.ErrUnavailable.Error() || p.Kind == client.ErrUnknown.Error()) {
		writeStreamFailure(w, p)
		return
	}
	switch p.status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	if len(p.results) > 0 {
		_ = writeList(w, p.status, p, "results", p.results, result.MarshalJSON)
	} else {
		_ = writeJSON(w, p.status, p)
	}
}

// writeList writes an object with one more member, a list, which it encodes one element at a time.
func writeList[T any](w http.ResponseWriter, status int, rest any, name string, list []T, encode func(T) ([]byte, error)) error {
	text, err := exactjson.Line(rest)
	if err != nil {
		return err
	}
	if text = bytes.TrimSuffix(text, []byte("}\n")); len(text) > 1 {
		text = append(text, ',')
	}
	text = fmt.Appendf(text, "%q:[", name)
	for i := range list {
		element, err := encode(list[i])
		if err != nil {
			// The status may have left, so only a broken answer can tell the caller.
			panic(http.ErrAbortHandler)
		}
		if i == 1 {
			startJSON(w, status)
		}
		if i > 0 {
			if _, err := w.Write(text); err != nil {
				return nil
			}
			text = append(text[:0], ',')
		}
		text = append(slices.Grow(text, len(element)+len(listEnd)), element...)
	}
	if text = append(text, listEnd...); len(list) <= 1 {
		// The usual answer is whole by now, and need not go in chunks.
		w.Header().Set("Content-Length", strconv.Itoa(len(text)))
		startJSON(w, status)
	}
	_, _ = w.Write(text)
	return nil
}

const listEnd = "]}\n"

func asJSON[T any](value T) ([]byte, error) {
	line, err := exactjson.Line(value)
	return bytes.TrimSuffix(line, []byte("\n")), err
}

func startJSON(w http.ResponseWriter, status int) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(writePatience))
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
}

// writeJSON fails only before it has written anything.
func writeJSON(w http.ResponseWriter, status int, body any) error {
	encoded, err := exactjson.Line(body)
	if err != nil {
		return err
	}
	startJSON(w, status)
	_, _ = w.Write(encoded)
	return nil
}
