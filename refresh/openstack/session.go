package openstack

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack"
	"github.com/gophercloud/gophercloud/v2/openstack/identity/v3/tokens"

	"github.com/tocsin/tocsin/internal/wait"
)

const (
	// computeMicroversion is the first that tags a server as it is created (Pike).
	computeMicroversion = "2.52"
	// maxAttempts bounds the tries of one request. The refresher has its own, longer back-off.
	maxAttempts = 4
	// maxRetryAfter bounds the wait that a Retry-After header can ask for.
	maxRetryAfter = 30 * time.Second
)

// A session is the clients of one project's services. It renews its own token.
type session struct {
	provider                *gophercloud.ProviderClient
	compute, network, image *gophercloud.ServiceClient
	project                 string
}

// A login opens a session when one is first needed.
type login struct {
	credentials *credentials
	// subnet is the id of the brokers' subnet.
	subnet string
	pace   pace
	client http.Client
	// current holds the session, or nil, while nobody is opening it.
	current chan *session
}

func newLogin(credentials *credentials, subnet string, pace pace) *login {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = credentials.tls
	l := &login{credentials, subnet, pace, http.Client{Transport: transport, Timeout: pace.request}, make(chan *session, 1)}
	l.current <- nil
	return l
}

func (l *login) session(ctx context.Context) (s *session, err error) {
	select {
	case s = <-l.current:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if s == nil {
		err = l.pace.retry(ctx, func() error {
			s, err = l.open(ctx)
			return err
		})
	}
	l.current <- s
	return s, err
}

func (l *login) open(ctx context.Context) (*session, error) {
	provider, err := openstack.NewClient(l.credentials.auth.IdentityEndpoint)
	if err != nil {
		return nil, failed("read auth_url", err)
	}
	provider.HTTPClient = l.client
	provider.UserAgent.Prepend("tocsin")
	if err := openstack.AuthenticateV3(ctx, provider, &l.credentials.auth, gophercloud.EndpointOpts{}); err != nil {
		if isNotFound(err) {
			return nil, failed("log in (has the application credential been deleted?)", err)
		}
		return nil, failed("log in", err)
	}
	s := &session{provider: provider}
	if s.project, err = projectOf(provider); err != nil {
		return nil, err
	}
	endpoint, err := l.findRegion(ctx, provider)
	if err != nil {
		return nil, err
	}
	if s.compute, err = openstack.NewComputeV2(provider, endpoint); err != nil {
		return nil, failed("find the compute service", err)
	}
	s.compute.Microversion = computeMicroversion
	if s.network, err = openstack.NewNetworkV2(provider, endpoint); err != nil {
		return nil, failed("find the network service", err)
	}
	if s.image, err = openstack.NewImageV2(provider, endpoint); err != nil {
		return nil, failed("find the image service", err)
	}
	provider.RetryFunc = l.pace.retryRequest
	return s, nil
}

func projectOf(provider *gophercloud.ProviderClient) (string, error) {
	if token, ok := provider.GetAuthResult().(tokens.CreateResult); ok {
		if project, err := token.ExtractProject(); err == nil && project != nil {
			return project.ID, nil
		}
	}
	return "", errors.New("the credentials name no project")
}

// retry repeats an action for as long as it fails in a way that may pass, up to maxAttempts.
func (p pace) retry(ctx context.Context, action func() error) error {
	for attempt := 1; ; attempt++ {
		err := action()
		if err == nil || !p.backOff(ctx, err, attempt) {
			return err
		}
	}
}

// retryRequest is a [gophercloud.RetryFunc]. It never repeats a POST, which may have created something.
func (p pace) retryRequest(ctx context.Context, method, _ string, _ *gophercloud.RequestOpts, err error, attempt uint) error {
	if method == http.MethodPost || !p.backOff(ctx, err, int(attempt)) {
		return err
	}
	return nil
}

// backOff waits after a failed attempt, and reports whether to make another.
func (p pace) backOff(ctx context.Context, err error, attempt int) bool {
	if attempt >= maxAttempts || !isTransient(err) {
		return false
	}
	if reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); ok {
		if seconds, err := strconv.ParseUint(reply.ResponseHeader.Get("Retry-After"), 10, 16); err == nil {
			return wait.Sleep(ctx, min(time.Duration(seconds)*time.Second, maxRetryAfter))
		}
	}
	return p.wait(ctx, attempt-1) == nil
}
