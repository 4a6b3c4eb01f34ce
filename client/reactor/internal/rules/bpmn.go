package rules

import (
	"bytes"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/net/html/charset"
)

const (
	bpmnNamespace = "http://www.omg.org/spec/BPMN/20100524/MODEL"
	maxBPMNBytes  = 8 << 20
)

// serviceTasks lists those of every process and subprocess, in the file's order. Its errors start with a line and column.
func serviceTasks(text []byte) (tasks []Task, err error) {
	decoder := xml.NewDecoder(bytes.NewReader(text))
	decoder.CharsetReader = charset.NewReaderLabel
	for isRoot := true; ; {
		line, column := decoder.InputPos()
		mistake := func(format string, args ...any) error {
			return fmt.Errorf("%d:%d: %s", line, column, fmt.Sprintf(format, args...))
		}
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) && len(tasks) > 0 {
			return tasks, nil
		} else if errors.Is(err, io.EOF) {
			return nil, mistake("there is no serviceTask; other kinds of task are not read")
		} else if err != nil {
			return nil, mistake("%v", err)
		}
		element, isElement := token.(xml.StartElement)
		if !isElement {
			continue
		}
		if isRoot && element.Name != (xml.Name{Space: bpmnNamespace, Local: "definitions"}) {
			return nil, mistake("this is not BPMN 2.0, whose root is definitions in the namespace %s", bpmnNamespace)
		}
		if isRoot = false; element.Name != (xml.Name{Space: bpmnNamespace, Local: "serviceTask"}) {
			continue
		}
		task := Task{ID: tidy(attribute(element, "id")), Label: tidy(attribute(element, "name"))}
		switch {
		case task.ID == "" || slices.ContainsFunc(tasks, func(other Task) bool { return other.ID == task.ID }):
			return nil, mistake("a serviceTask needs an id of its own")
		case len(tasks) == maxTasks:
			return nil, mistake("there are more than %d service tasks", maxTasks)
		}
		tasks = append(tasks, task)
	}
}

func attribute(element xml.StartElement, name string) string {
	for _, given := range element.Attr {
		if given.Name == (xml.Name{Local: name}) {
			return given.Value
		}
	}
	return ""
}
