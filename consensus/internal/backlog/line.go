package backlog

import "github.com/tocsin/tocsin/signing"

// A Line names those whose requests wait behind each other, and take turns with all others.
type Line signing.PublicKey

// Strangers is the one line of all the keys that anyone can make. With a line for each, a flood could take as many turns as it liked.
var Strangers Line
