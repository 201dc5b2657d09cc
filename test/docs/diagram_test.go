package docs

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var transition = regexp.MustCompile(`^\s*(\w+|\[\*\]) --> (\w+|\[\*\])(: [^:;]+)?$`)

// checkStates takes the small part of Mermaid that the manual uses. A mistyped state lacks its way in or its way out.
func checkStates(text string) error {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	if lines[0] != "stateDiagram-v2" {
		return errors.New("it is not a state diagram")
	}
	var left, entered []string
	for _, line := range lines[1:] {
		match := transition.FindStringSubmatch(line)
		if match == nil {
			return fmt.Errorf("%q is not a transition", line)
		}
		left, entered = append(left, match[1]), append(entered, match[2])
	}
	for _, state := range slices.Concat(left, entered) {
		if state != "[*]" && (!slices.Contains(left, state) || !slices.Contains(entered, state)) {
			return fmt.Errorf("the state %s lacks a way in or a way out", state)
		}
	}
	return nil
}
