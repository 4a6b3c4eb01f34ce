// Package refresh replaces brokers on a schedule, and evicts those that obstruct.
//
// A [Refresher] is a reconciler. It writes each intent to its journal before acting, and
// every action may be repeated, so it can be killed at any moment and started again.
// It only dials out, and believes nothing that fewer than f+1 brokers say unless
// signatures prove it.
package refresh
