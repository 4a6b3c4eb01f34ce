// Package judge holds the refresher's decisions as pure functions: what the next epoch starts
// from and who leads it, whether a broker is alive, and what the evidence against it is worth.
package judge
