module github.com/tocsin/tocsin/sim/peerbench

go 1.26.0

require (
	github.com/gorilla/websocket v1.5.3
	github.com/nats-io/nats.go v1.56.0
	github.com/rabbitmq/amqp091-go v1.17.0
	github.com/synadia-io/orbit.go/jetstreamext v0.4.0
)

require (
	github.com/klauspost/compress v1.20.4 // indirect
	github.com/nats-io/nkeys v0.4.17 // indirect
	github.com/nats-io/nuid v1.0.1 // indirect
	github.com/synadia-io/orbit.go/natsext v0.1.3 // indirect
	golang.org/x/crypto v0.59.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

// Older versions also hold the packages that gRPC takes from genproto/googleapis, and the workspace would find them twice.
require google.golang.org/genproto v0.0.0-20261202194610-22e8acf14972
