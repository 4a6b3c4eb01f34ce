package backlog

import "github.com/tocsin/tocsin/signing"

// A Line names those whose requests wait behind each other, and take turns with all others.
type Line signing.PublicKey

// Strangers is the one line of all the keys that anyone can make. With a line for each, a flood could take as many turns as it liked.
var Strangers Line

// Crowding returns the lines that have had their part of a crowded block: the given amount, or half of an equal share.
// What else they have waiting is then behind their own requests.
func Crowding(filled map[Line]int, much int) (lines []Line) {
	total := 0
	for _, bytes := range filled {
		total += bytes
	}
	for line, bytes := range filled {
		if bytes >= min(much, total/len(filled)/2) {
			lines = append(lines, line)
		}
	}
	return lines
}
