// Package gatewayapi is the generated code of the gateway's plain gRPC service.
package gatewayapi
