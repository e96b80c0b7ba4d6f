package declarations

// This file has every way by which a definition's text gets into the declarations.

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"
)

const (
	maxTypeName     = 40
	maxCommentLines = 200
)

func isLetter(r rune) bool { return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' }

func isWordCharacter(r rune) bool { return isLetter(r) || '0' <= r && r <= '9' || r == '_' }

// quote returns a string literal, on one line and with nothing invisible in it.
func quote(text string) string {
	var out strings.Builder
	out.WriteByte('"')
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			out.WriteByte('\\')
			out.WriteRune(r)
		case unicode.IsPrint(r):
			out.WriteRune(r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(&out, `\u%04x`, unit)
			}
		}
	}
	out.WriteByte('"')
	return out.String()
}

// propertyName returns the name of a property or a method, in quotes unless it is a plain word.
func propertyName(name string) string {
	isWord := name != "" && !strings.ContainsFunc(name, func(r rune) bool { return !isWordCharacter(r) })
	// Without quotes, a method named new would declare a constructor.
	if isWord && !unicode.IsDigit(rune(name[0])) && name != "new" {
		return name
	}
	return quote(name)
}

// typeName returns an identifier that resembles a name. It begins with a capital, as no keyword does.
func typeName(name string) string {
	name = strings.Map(func(r rune) rune {
		if isWordCharacter(r) {
			return r
		}
		return -1
	}, name)
	if name == "" || !isLetter(rune(name[0])) {
		name = "Type" + name
	}
	return strings.ToUpper(name[:1]) + name[1:min(len(name), maxTypeName)]
}

// namespaceOf returns an identifier that no other tool's name gives, and that is no keyword or global.
func namespaceOf(toolName string) string {
	var out strings.Builder
	for i, r := range toolName {
		if isLetter(r) || i > 0 && isWordCharacter(r) {
			out.WriteRune(r)
		} else {
			fmt.Fprintf(&out, "$%x$", r)
		}
	}
	return out.String() + "_types"
}

// commentEscapes keep text from ending its comment, and from being a directive to the compiler.
var commentEscapes = strings.NewReplacer("*/", `*\/`, "@ts-", `\@ts-`)

// commentLines returns text as the lines of a block comment. Each must be set off by a space on both sides.
func commentLines(text string) []string {
	text = strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\u2028' || r == '\u2029':
			return '\n'
		case unicode.IsSpace(r):
			return ' '
		case unicode.IsPrint(r):
			return r
		default:
			return -1
		}
	}, text)
	text = commentEscapes.Replace(strings.TrimSpace(text))
	if text == "" {
		return nil
	}
	lines := strings.SplitN(text, "\n", maxCommentLines)
	last := len(lines) - 1
	lines[last] = strings.ReplaceAll(lines[last], "\n", " ")
	return lines
}

// truncate cuts text to about size bytes, and marks the cut.
func truncate(text string, size int) string {
	if len(text) <= size {
		return text
	}
	return strings.ToValidUTF8(text[:size], "") + "…"
}
