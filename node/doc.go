// Package node is the broker: it gives the certified ledger its meaning, and serves it to clients.
//
// A broker runs a deterministic state machine behind a [consensus.Replica]. The machine
// knows principals, streams, channels, the policy and the subscription table. What a
// subscription receives is a pure function of the certified ledger, so honest brokers
// send the same bytes and a client can hold each to the others' word.
//
// docs/api.md describes the gRPC service.
package node
