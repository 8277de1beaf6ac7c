package source

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	// contentLine is a line with more than a comment, a directive or a document marker.
	contentLine = regexp.MustCompile(`(?m)^(?:---)?[ \t]*(?:[^\s#%.-]|- )`)
	// documentMarker starts or ends a document. No value can have one at the start of a line.
	documentMarker = regexp.MustCompile(`\n(?:---|\.\.\.)(?:\s|$)`)
	unknownAnchor  = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
)

// firstDocument returns the mapping at the top of a file. Envoy's service reads no further.
func (p *parser) firstDocument(text string) (*yaml.Node, error) {
	text, rest := cutFirstDocument(strings.TrimPrefix(text, "\ufeff"))
	if contentLine.MatchString(rest) {
		p.warn(lineAfter(text), "only the first YAML document is read; give each domain its own file")
	}
	if err := checkIndicators(text); err != nil {
		return nil, err
	}
	var document yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty; it needs a domain")
	} else if err != nil {
		return nil, syntaxError(err, text)
	}
	root := document.Content[0]
	if root.Kind != yaml.MappingNode {
		return nil, errorAt(root, `the file must be a mapping with a "domain", not %s`, describe(root))
	}
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		p.warn(root.Line, "what follows the mapping that starts here is ignored; is this line indented too far?")
	}
	return root, nil
}

// cutFirstDocument keeps later documents from yaml.v3, which looks ahead and would fail on their mistakes.
func cutFirstDocument(text string) (first, rest string) {
	content := contentLine.FindStringIndex(text)
	if content == nil {
		return text, ""
	}
	marker := documentMarker.FindStringIndex(text[content[0]:])
	if marker == nil {
		return text, ""
	}
	end := content[0] + marker[0] + len("\n")
	return text[:end], text[end:]
}

// lineAfter returns the number of the line in which a file goes on after start.
func lineAfter(start string) int { return 1 + strings.Count(start, "\n") }

func syntaxError(err error, text string) error {
	cause := strings.TrimPrefix(err.Error(), "yaml: ")
	if anchor := unknownAnchor.FindStringSubmatch(cause); anchor != nil { // which comes with no line
		before, _, _ := strings.Cut(text, "*"+anchor[1])
		cause = fmt.Sprintf("line %d: %s", lineAfter(before), cause)
	}
	switch {
	case strings.Contains(cause, "cannot start any token"):
		cause += "; indent with spaces, and quote a value that starts with a symbol"
	case strings.Contains(cause, "unknown anchor"), strings.Contains(cause, "alphabetic or numeric"):
		cause += "; quote a value that starts with * or &"
	}
	return fmt.Errorf("%.300s (not valid YAML)", cause)
}
