// Package api holds the code generated from proto/tocsin/v1: the messages and
// gRPC services that clients use. docs/formats.md says what is signed and how.
package api
