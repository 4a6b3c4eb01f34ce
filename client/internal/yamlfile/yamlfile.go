// Package yamlfile reads the settings of the gateway and the reactor, and gives each mistake its file, line and column.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// MaxBytes bounds a file.
	MaxBytes = 1 << 20
	// maxVisits bounds what aliases can expand to.
	maxVisits   = 200_000
	maxMistakes = 20
)

type mistake struct {
	line, column int
	text         string
}

type document struct {
	path     string
	visits   int
	mistakes []mistake
}

// A Value is a place in a file. If it is not what a method expects, the method records that and returns nothing.
type Value struct {
	document *document
	// node is nil for a key that was left out, and owner is then where it is missed.
	node, owner *yaml.Node
	key         string
}

var syntaxLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// Read hands the file's one document to read, and returns every mistake that was recorded.
func Read(path string, text []byte, read func(Value)) error {
	d := &document{path: path}
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var next yaml.Node
		if err := decoder.Decode(&next); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			line := 1
			if match := syntaxLine.FindStringSubmatch(err.Error()); match != nil && match[1] != "" {
				line, _ = strconv.Atoi(match[1])
			}
			return fmt.Errorf("%s:%d:1: not valid YAML, here or just below: %s", path, line, syntaxLine.ReplaceAllString(err.Error(), ""))
		}
		if len(next.Content) == 0 || next.Content[0].Tag == "!!null" {
			continue
		} else if root != nil {
			return fmt.Errorf("%s:%d:1: there is more than one YAML document", path, next.Line)
		}
		root = next.Content[0]
	}
	if root == nil {
		return fmt.Errorf("%s:1:1: the file is empty: it starts with its version", path)
	}
	read(d.value(root, "the file"))
	if d.visits > maxVisits {
		return fmt.Errorf("%s:1:1: with its aliases written out, the file has more than %d values", path, maxVisits)
	}
	slices.SortStableFunc(d.mistakes, func(a, b mistake) int { return cmp.Or(a.line-b.line, a.column-b.column) })
	var all []error
	// The first mistake at a place is the cause of any others there.
	for _, m := range slices.CompactFunc(d.mistakes, func(a, b mistake) bool { return a.line == b.line && a.column == b.column }) {
		all = append(all, fmt.Errorf("%s:%d:%d: %s", path, m.line, m.column, m.text))
	}
	return errors.Join(all...)
}

func (d *document) value(node *yaml.Node, key string) Value {
	if d.visits++; d.visits > maxVisits {
		return Value{document: d, owner: node, key: key}
	}
	return Value{document: d, node: cmp.Or(node.Alias, node), key: key}
}

// Errorf records a mistake here.
func (v Value) Errorf(format string, args ...any) {
	if at := cmp.Or(v.node, v.owner); len(v.document.mistakes) < maxMistakes {
		v.document.mistakes = append(v.document.mistakes, mistake{at.Line, at.Column, fmt.Sprintf(format, args...)})
	}
}

// Check records an error, if there is one.
func (v Value) Check(err error) {
	if err != nil {
		v.Errorf("%v", err)
	}
}

// Sound reports whether the file has had no mistake so far.
func (v Value) Sound() bool { return len(v.document.mistakes) == 0 }

// Given reports whether the key is in the file.
func (v Value) Given() bool { return v.node != nil }

// IsText reports whether the value is a single one.
func (v Value) IsText() bool { return v.Given() && v.node.Kind == yaml.ScalarNode }

// Required records a mistake if the key was left out.
func (v Value) Required() Value {
	if !v.Given() {
		v.Errorf("%s is required", v.key)
	}
	return v
}

// Text returns a single value as it was written.
func (v Value) Text() string {
	switch {
	case !v.Given():
	case !v.IsText():
		v.Errorf("%s takes a single value", v.key)
	case v.node.Style&yaml.TaggedStyle != 0:
		v.Errorf("YAML takes a leading ! for a tag: put the value in quotes")
	case v.node.Value == "" || v.node.Tag == "!!null":
		v.Errorf("%s has no value", v.key)
	default:
		return v.node.Value
	}
	return ""
}

// Quoted reports whether YAML itself takes the value for text.
func (v Value) Quoted() bool { return v.IsText() && v.node.Tag == "!!str" }

// Bool is false for a key that was left out.
func (v Value) Bool() (flag bool) {
	if v.Text() != "" && v.node.Decode(&flag) != nil {
		v.Errorf("%s is true or false", v.key)
	}
	return flag
}

// Path returns a file's name, which starts from the folder of the file being read.
func (v Value) Path() string {
	if name := v.Text(); name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(v.document.path), v.node.Value)
}

// List returns at most so many elements. A value that is no list is a list of one.
func (v Value) List(most int) (elements []Value) {
	switch {
	case !v.Given():
	case v.node.Kind != yaml.SequenceNode:
		return []Value{v}
	case len(v.node.Content) == 0 || len(v.node.Content) > most:
		v.Errorf("%s takes from 1 to %d entries", v.key, most)
	default:
		for _, node := range v.node.Content {
			elements = append(elements, v.document.value(node, v.key))
		}
	}
	return elements
}

// Names returns a list of single values.
func (v Value) Names(most int) (names []string) {
	if v.IsText() && v.node.Style == 0 && strings.Contains(v.node.Value, ",") {
		v.Errorf("write a list in brackets, as [a, b], or one name in quotes")
	}
	for _, element := range v.List(most) {
		names = append(names, element.Text())
	}
	return names
}

// A Pair is one entry of a mapping.
type Pair struct{ Key, Value Value }

// Pairs returns the entries of a mapping, in order.
func (v Value) Pairs() (pairs []Pair) {
	if !v.Given() {
		return nil
	} else if v.node.Kind != yaml.MappingNode {
		v.Errorf("%s takes entries of the form name: value", v.key)
		return nil
	}
	lines := map[string]int{}
	for nodes := range slices.Chunk(v.node.Content, 2) {
		key := v.document.value(nodes[0], "a name")
		if first, twice := lines[key.Text()]; twice {
			key.Errorf("%q is already given on line %d", key.Text(), first)
			continue
		}
		lines[key.Text()] = nodes[0].Line
		pairs = append(pairs, Pair{key, v.document.value(nodes[1], strconv.Quote(key.Text()))})
	}
	return pairs
}

// Fields returns a value for each of the keys, and records any other key as a mistake.
func (v Value) Fields(keys ...string) map[string]Value {
	fields, owner := map[string]Value{}, cmp.Or(v.node, v.owner)
	for _, pair := range v.Pairs() {
		if name := pair.Key.Text(); slices.Contains(keys, name) {
			pair.Value.key = name
			fields[name] = pair.Value
		} else {
			pair.Key.Errorf("there is no key %q here; there are %s", name, strings.Join(keys, ", "))
			// A key that is missed is most likely this one, misspelt.
			owner = cmp.Or(pair.Key.node, owner)
		}
	}
	for _, key := range keys {
		if _, given := fields[key]; !given {
			fields[key] = Value{document: v.document, owner: owner, key: key}
		}
	}
	return fields
}

// Version records a mistake unless the value is this number.
func (v Value) Version(want int) {
	if v.Text() != strconv.Itoa(want) {
		v.Errorf(`the file must say "version: %d"`, want)
	}
}
