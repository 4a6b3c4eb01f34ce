package openstack

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"

	"github.com/gophercloud/gophercloud/v2"
)

// maxReasonRunes bounds what is quoted of the cloud's own words.
const maxReasonRunes = 300

// A callError is a failed API call. Its text reaches anyone who asks a broker for
// the cluster's status, so it gives the cloud's reason and not the request or the URL.
type callError struct {
	action string
	cause  error
}

func failed(action string, cause error) error {
	if cause == nil {
		return nil
	}
	if reauth, ok := errors.AsType[*gophercloud.ErrUnableToReauthenticate](cause); ok {
		// The cause is not kept as it is: Keystone's 404 for a deleted credential would pass for a deleted server.
		return fmt.Errorf("%s: log in again: %s", action, reason(reauth.ErrReauth))
	}
	return &callError{action, cause}
}

func (e *callError) Error() string { return e.action + ": " + reason(e.cause) }
func (e *callError) Unwrap() error { return e.cause }

func reason(err error) string {
	if reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); ok {
		status := fmt.Sprintf("%d %s", reply.Actual, http.StatusText(reply.Actual))
		if message := messageOf(reply.Body); message != "" {
			return fmt.Sprintf("%s (%s)", printable(message), status)
		}
		return status
	}
	if exchange, ok := errors.AsType[*url.Error](err); ok {
		return "no reply: " + printable(exchange.Err.Error())
	}
	return printable(err.Error())
}

// messageOf reads the error body that Nova, Neutron and Keystone share: {KIND: {"message": TEXT}}.
func messageOf(body []byte) string {
	var kinds map[string]struct{ Message string }
	if json.Unmarshal(body, &kinds) != nil {
		return ""
	}
	for _, kind := range kinds {
		return kind.Message
	}
	return ""
}

// Nova echoes a field that it refuses, and the user data holds the enrolment token.
var base64Run = regexp.MustCompile(`[A-Za-z0-9+/=]{80,}`)

func printable(text string) string {
	words := strings.FieldsFunc(base64Run.ReplaceAllString(text, "[omitted]"), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	runes := []rune(strings.Join(words, " "))
	if len(runes) > maxReasonRunes {
		return string(runes[:maxReasonRunes]) + "..."
	}
	return string(runes)
}

func isNotFound(err error) bool { return gophercloud.ResponseCodeIs(err, http.StatusNotFound) }

func ignoreNotFound(err error) error {
	if isNotFound(err) {
		return nil
	}
	return err
}

// isTransient is true of a failure that says nothing about the request: it may or may not have been carried out.
func isTransient(err error) bool {
	if reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); ok {
		return reply.Actual >= http.StatusInternalServerError || reply.Actual == http.StatusTooManyRequests
	}
	_, network := errors.AsType[net.Error](err)
	return network || errors.Is(err, io.ErrUnexpectedEOF)
}
