package docs_test

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/meshlite/meshlite/internal/testkit"
)

var (
	// invocation finds "meshlite" where a shell expects a command, with the rest of that command.
	invocation  = regexp.MustCompile(`(?m)(?:^|\| |\$\(|&& )(?:\w+=\S+ )*(?:meshlite|go run \./cmd/meshlite) ([^#|&;)\n]+)`)
	commandWord = regexp.MustCompile(`^[a-z]+$`)
	flagWord    = regexp.MustCompile(`^--?[a-z][a-z-]*`)
)

func TestCommandsExist(t *testing.T) {
	program := manual{testkit.Program(t, "cmd/meshlite"), map[string]string{}}
	check := func(where, text string) {
		for _, found := range invocation.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
			if err := program.check(strings.Fields(found[1])); err != nil {
				t.Errorf("%s: meshlite %s: %v", where, found[1], err)
			}
		}
	}
	for _, b := range blocks(t, "sh") {
		check(b.String(), b.text)
	}
	for _, p := range pages(t) {
		check(p.path, strings.Join(p.spans(), "\n"))
	}
	for _, wrong := range []string{"srve", "plugin biuld x", "serve --lsten x", "status --detach"} {
		if program.check(strings.Fields(wrong)) == nil {
			t.Errorf("meshlite %s passes for a real command", wrong)
		}
	}
}

// A manual is what the program's --help says.
type manual struct {
	program string
	pages   map[string]string // by command
}

func (m manual) help(command string) (string, error) {
	if text, known := m.pages[command]; known {
		return text, nil
	}
	text, err := exec.Command(m.program, strings.Fields(command+" --help")...).Output()
	m.pages[command] = string(text)
	return string(text), err
}

// check returns an error unless the help lists each command and flag among the words.
func (m manual) check(words []string) error {
	command := ""
	help, err := m.help(command)
	for ; err == nil && len(words) > 0 && commandWord.MatchString(words[0]) && strings.Contains(help, " [command]\n"); words = words[1:] {
		if !strings.Contains(help, "\n  "+words[0]+" ") {
			return fmt.Errorf("there is no command %q", words[0])
		}
		command += " " + words[0]
		help, err = m.help(command)
	}
	if err != nil {
		return err
	}
	for _, word := range words {
		flag := flagWord.FindString(word)
		if flag != "" && !regexp.MustCompile(`(?m)^ +(-\w, )?`+flag+`[ ,\[]`).MatchString(help) {
			return fmt.Errorf("there is no flag %s", flag)
		}
	}
	return nil
}
