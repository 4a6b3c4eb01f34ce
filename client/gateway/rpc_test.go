package gateway_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/tocsin/tocsin/api"
	"github.com/tocsin/tocsin/api/gatewayapi"
	"github.com/tocsin/tocsin/client"
	"github.com/tocsin/tocsin/client/gateway"
	"github.com/tocsin/tocsin/client/internal/rig"
)

func (s *site) dial(transport credentials.TransportCredentials) gatewayapi.GatewayClient {
	_, address, _ := strings.Cut(s.URL(), "://")
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport))
	check(s.t, err)
	s.t.Cleanup(func() { connection.Close() })
	return gatewayapi.NewGatewayClient(connection)
}

func TestPlainGRPC(t *testing.T) {
	t.Parallel()
	s := startSite(t, gateway.Options{})
	service := s.dial(insecure.NewCredentials())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	events, err := service.Subscribe(ctx, &gatewayapi.Query{Service: "maps"})
	check(t, err)
	event, err := events.Recv()
	if err != nil || event.GetCursor() == "" {
		t.Fatal(event, err)
	}
	sent := &api.Notification{
		Service: "maps", Type: client.ContextChange, Subtype: "s", Id: "1", Occurred: proto.Int64(0), Value: &api.Notification_Json{Json: `{"a": 1}`},
		Attributes: []*api.Attribute{
			{Name: "a", Value: &api.Attribute_Flag{}}, {Name: "b", Value: &api.Attribute_Number{Number: 2}}, {Name: "c", Value: &api.Attribute_Text{Text: "007"}},
		},
	}
	published, err := service.Publish(ctx, &gatewayapi.PublishRequest{Notifications: []*api.Notification{sent}})
	check(t, err)
	var receipt client.Receipt
	check(t, json.Unmarshal([]byte(published.Results[0].Receipt), &receipt))
	check(t, receipt.Verify(s.cluster.File))
	for event.GetDelivery() == nil {
		event, err = events.Recv()
		check(t, err)
	}
	if got := event.GetDelivery(); !proto.Equal(got.Notification, sent) || got.Offset != 1 || got.Publisher != "publisher" {
		t.Errorf("delivered %v", got)
	}
	latest, err := service.Latest(ctx, &gatewayapi.Query{})
	check(t, err)
	if got, err := latest.Recv(); err != nil || !proto.Equal(got, event.GetDelivery()) {
		t.Errorf("the latest is %v, %v", got, err)
	}
	if _, err = service.Publish(ctx, &gatewayapi.PublishRequest{Notifications: []*api.Notification{{Service: "maps"}}}); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a notification with no type gave %v", err)
	}

	certificate := rig.NewCertificate(t)
	s.start(gateway.Options{TLS: certificate.Server, Tokens: tokens(t)})
	guarded := s.dial(credentials.NewTLS(certificate.Client))
	for secret, want := range map[string][2]codes.Code{
		"none": {codes.Unauthenticated, codes.Unauthenticated}, readSecret: {codes.OK, codes.PermissionDenied}, publishSecret: {codes.PermissionDenied, codes.OK},
	} {
		ctx := metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+secret)
		events, readErr := guarded.Subscribe(ctx, &gatewayapi.Query{})
		if readErr == nil {
			_, readErr = events.Recv()
		}
		_, publishErr := guarded.Publish(ctx, &gatewayapi.PublishRequest{Notifications: []*api.Notification{sent}})
		if status.Code(readErr) != want[0] || status.Code(publishErr) != want[1] {
			t.Errorf("%s: reading gave %v, publishing %v", secret, readErr, publishErr)
		}
	}
}
