// Package e2e holds the tests that drive the tocsin program as its users do: real commands against
// real broker processes, started by package devtest. Each file covers one subject.
package e2e
