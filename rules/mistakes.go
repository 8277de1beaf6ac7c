package rules

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// This file finds the values of a match that are valid text, but would never select what
// their writer meant: lists without brackets, other routers' syntax, and slips. Such a rule
// would load and limit nothing.

func notOneValue(text string) error {
	return fmt.Errorf("%q must be one exact value; write several as a list, such as [a, b]", text)
}

var (
	severalPaths  = regexp.MustCompile(`[,;|\s]\s*/|,\s|[,|]$`)
	pathParameter = regexp.MustCompile(`/:[^/]*`) // it takes any segment, whatever follows its name
	optionalPart  = regexp.MustCompile(`\(\.?:|\.[:{]`)
	pathRegexp    = regexp.MustCompile(`[\\^|]|\$$|[/(]\.\*|\.\+|\[[^\]]*\w-\w`)
	otherWildcard = regexp.MustCompile(`[<>\[\]]|/\*[A-Za-z_]\w*(/|$)`)
)

func checkPathPattern(pattern string) error {
	const literally = "a symbol that is really in the path is written as %XX"
	literal := pathParameter.ReplaceAllString(pattern, "/x")
	switch {
	case strings.TrimSpace(pattern) != pattern:
		return fmt.Errorf("the pattern %q starts or ends with a space; remove it", pattern)
	case severalPaths.MatchString(pattern):
		return fmt.Errorf("%q must be one pattern; write several as a list, such as [/a, /b]; %s", pattern, literally)
	case optionalPart.MatchString(literal) || strings.Contains(pattern, "(/"):
		return fmt.Errorf("the pattern %q cannot have an optional part or a format; list each form, as in [/signin, /signin.*]", pattern)
	case pathRegexp.MatchString(literal):
		return fmt.Errorf("the pattern %q is not read as a regular expression; use * within a segment, ** for the rest, and a list for choices; %s", pattern, literally)
	case otherWildcard.MatchString(literal):
		return fmt.Errorf("in the pattern %q, write {name} for any one segment, or ** for the rest; %s", pattern, literally)
	}
	return nil
}

var httpMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "CONNECT", "TRACE"}

// checkMethod lets unknown methods be, since WebDAV, caches and RPC protocols have their own.
func checkMethod(text string) error {
	method := strings.ToUpper(text)
	if slices.Contains(httpMethods, method) {
		return nil
	}
	words := strings.FieldsFunc(method, func(c rune) bool { return !unicode.IsLetter(c) && !unicode.IsDigit(c) })
	isOther := func(word string) bool { return !slices.Contains(httpMethods, word) }
	switch {
	case method == "*" || method == "ANY" || method == "ALL":
		return fmt.Errorf("no request has the method %q; to select every one, leave method out", text)
	case strings.ContainsAny(method, "*,| ") || !slices.ContainsFunc(words, isOther):
		return notOneValue(text)
	}
	for _, known := range httpMethods {
		if isSlipFor(method, known) {
			return fmt.Errorf("no request has the method %q; did you mean %s?", text, known) //nolint:staticcheck,revive // it is a question
		}
	}
	return nil
}

// isSlipFor reports whether typed is word with a letter left out or doubled, or with two swapped.
func isSlipFor(typed, word string) bool {
	for i := range len(word) {
		before, letter, after := word[:i], word[i:i+1], word[i+1:]
		if typed == before+after || typed == before+letter+letter+after {
			return true
		}
		if after != "" && typed == before+after[:1]+letter+after[1:] {
			return true
		}
	}
	return false
}

func checkHost(text string) error {
	switch {
	case strings.ContainsAny(text, "*,| "):
		return notOneValue(text)
	case strings.ContainsAny(text, "/\\;@?#!^$\t\n") || text[0] == '.':
		return fmt.Errorf("%q must be only a name, such as shop.example; write several as a list", text)
	}
	return nil
}

var (
	textRegexp  = regexp.MustCompile(`^(\.\*|\(\?i\)|~\*|\^.*[$*]$)`)
	curlyQuoted = regexp.MustCompile(`^[“„‘].*[”“’]$`)
)

func checkText(name, text string) error {
	switch {
	case text == "*" && !hasOwnStars(name):
		return errors.New(`a * alone could mean either; write '**' for any value, or '\*' for a star`)
	case textRegexp.MatchString(text):
		return fmt.Errorf(`%q is not read as a regular expression; * stands for any text, as in "*BadBot*"`, text)
	case curlyQuoted.MatchString(text):
		return fmt.Errorf("the curly quotes of %s would be a part of the value; use straight ones", text)
	case strings.HasPrefix(name, "header:") && strings.TrimSpace(text) != text:
		return fmt.Errorf("%q starts or ends with a space, which no header does; remove it", text)
	}
	return nil
}

// hasOwnStars reports whether an attribute is a header in which HTTP gives * a meaning, as in */*.
func hasOwnStars(name string) bool {
	return strings.HasPrefix(name, "header:accept") || name == "header:if-match" || name == "header:if-none-match"
}

var (
	wordsWithCommas = regexp.MustCompile(`^[^\s,]+(,\s*[^\s,]+)+$`)
	listHeaders     = []string{"header:cache-control", "header:connection", "header:via", "header:x-forwarded-for"}
)

// checkUnquoted finds a list that lacks its brackets, as in "plan: pro, gold". It spares the
// attributes whose single values often have commas.
func checkUnquoted(a attribute, text string) error {
	switch {
	case a.form != textForm || !wordsWithCommas.MatchString(text):
		return nil
	case hasOwnStars(a.name) || slices.Contains(listHeaders, a.name):
		return nil
	case strings.HasPrefix(a.name, "query:") && !strings.Contains(text, " "):
		return nil
	}
	return fmt.Errorf("write %q as a list, [%s], or quote it if it is one value", text, text)
}
