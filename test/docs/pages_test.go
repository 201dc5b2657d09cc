package docs

import (
	"errors"
	"fmt"
	"testing"
)

func TestPages_AgreeWithTheProduct(t *testing.T) {
	t.Parallel()
	for _, p := range pages(t) {
		t.Run(p.path, func(t *testing.T) {
			t.Parallel()
			if err := checkPage(t, p); err != nil {
				t.Error(err)
			}
		})
	}
}

// checkPage returns the page's faults. It ends the test only if it cannot look.
func checkPage(t *testing.T, p page) error {
	faults := []error{checkLinks(t, p), checkSpans(t, p)}
	d := &desk{t: t}
	for _, b := range p.blocks {
		if err := checkBlock(t, d, b); err != nil {
			faults = append(faults, fmt.Errorf("%s:%d: %w", p.path, b.line, err))
		}
	}
	return errors.Join(faults...)
}

func checkBlock(t *testing.T, d *desk, b block) error {
	switch b.kind {
	case "sh":
		lines, err := checkShell(t, b.text)
		if err != nil {
			return err
		}
		return d.run(b, lines)
	case "synopsis":
		return checkSynopsis(t, b.text)
	case "yaml":
		return checkYAML(b.text)
	case "json":
		return checkJSON(t, b.text)
	case "go":
		return checkGo(t, b.text)
	case "js":
		return checkJS(t, b.text)
	case "mermaid":
		return checkStates(b.text)
	case "text":
		return checkText(t, b.text)
	}
	return fmt.Errorf("no check knows a block of the kind %q; test/docs/main_test.go lists the kinds", b.kind)
}
