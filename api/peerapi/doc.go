// Package peerapi holds the code generated from proto/tocsin/peer/v1: what
// brokers say to each other and to the refresher.
package peerapi
