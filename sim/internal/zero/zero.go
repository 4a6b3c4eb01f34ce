// Package zero names the exposure model's parameters in which zero is a word and not a time, for its flags and its plots.
package zero

// Means returns the word that zero stands for in a parameter, or "" if it is just the smallest value.
func Means(parameter string) string {
	switch parameter {
	case "interval", "pivot":
		return "off"
	case "max-age":
		return "auto"
	}
	return ""
}
