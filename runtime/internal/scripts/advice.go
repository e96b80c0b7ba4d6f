package scripts

// This file has advice on the mistakes that models often make, where the engine's words would not lead to the cure.

import (
	"regexp"
	"strings"
	"sync"
)

// noValueAdvice is for a script that defines a function, and neither returns nor prints anything.
const noValueAdvice = "The script returned no value. It is the body of a function, so it gives one with return, as in: return await main()"

// A mistake is known by the start of what was thrown, and by the line that threw it.
type mistake struct {
	thrown, line *regexp.Regexp
	advice       string
}

var mistakes = sync.OnceValue(func() []mistake {
	of := func(thrown, line, advice string) mistake {
		return mistake{thrown: regexp.MustCompile(`^(?:` + thrown + `)`), line: regexp.MustCompile(line), advice: advice}
	}
	return []mistake{
		of(`SyntaxError`, `^(?:import|export)\b`,
			"A script is the body of a function: it has no imports or exports, and ends with return."),
		of(`ReferenceError: (?:require|fetch|process|module|exports) `, ``,
			"A script has no modules, network or files. It calls tools, and ends with return."),
		of(`SyntaxError|ReferenceError|TypeError: .*not a function`, `\btools\.[\w$]+[-./]\w`,
			`Call a tool by its whole name, as find_tools gives it. One with a hyphen or a dot needs brackets: tools["a-b__c"](arguments).`),
		of(`TypeError: cannot read property .* of undefined`, `\.(?:content|structuredContent)\b`,
			"A call gives the tool's structured content itself, or else its text as a string, and not an MCP result."),
	}
})

// adviceFor returns a line to add to what a line of a script threw, or "".
func adviceFor(thrown, line string) string {
	for _, known := range mistakes() {
		if known.thrown.MatchString(thrown) && known.line.MatchString(line) {
			return "\n" + known.advice
		}
	}
	return ""
}

// definesFunction reports whether the script may have put its work in a function of its own.
func (s *source) definesFunction() bool {
	return strings.Contains(s.written, "function") || strings.Contains(s.written, "async")
}
