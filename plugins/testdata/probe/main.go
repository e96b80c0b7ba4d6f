// Probe is the guest of the host's tests. It has a tool for each host call, and for each way to misbehave.
package main

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/meshlite/meshlite/plugins/sdk"
)

// A script is a list of steps, each a name and its arguments. Its result has a line for each step.
type script struct {
	Steps [][]string `json:"steps"`
}

func init() {
	sdk.Need(sdk.Needs{Hosts: []string{"api.example.com"}, Config: []string{"colour"}})
	sdk.Instruct("Probe the host.")
	sdk.Tool("run", "Run a script", run)
	sdk.RawTool("echo", "Return the arguments as the result", `{"type":"object"}`,
		func(_ *sdk.Call, arguments []byte) (sdk.Result, error) { return arguments, nil })
	sdk.Prompt("greet", "Greet someone", []string{"name"}, func(_ *sdk.Call, arguments map[string]string) (string, error) {
		return "Greet " + arguments["name"], nil
	})
	sdk.Resource("probe://colour", "colour", "text/plain", func(c *sdk.Call) (string, error) { return c.Config("colour"), nil })
}

func main() {}

func run(c *sdk.Call, in script) (string, error) {
	var lines []string
	for _, step := range in.Steps {
		name, optional := strings.CutPrefix(step[0], "try-")
		line, err := steps[name](c, append(step[1:], "", "", ""))
		if err != nil && !optional {
			return "", err
		}
		if err != nil {
			line = "error: " + err.Error()
		}
		if line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n"), nil
}

var (
	instance = rand.Text()
	hoard    [][]byte
)

var steps = map[string]func(c *sdk.Call, a []string) (string, error){
	"instance": func(*sdk.Call, []string) (string, error) { return instance, nil },
	"say":      func(_ *sdk.Call, a []string) (string, error) { return strings.Repeat(a[0], max(number(a[1]), 1)), nil },
	"fail":     func(_ *sdk.Call, a []string) (string, error) { return "", errors.New(a[0]) },

	"spin": func(*sdk.Call, []string) (string, error) {
		for { //nolint:staticcheck // it is meant to spin
		}
	},
	"fib":     func(_ *sdk.Call, a []string) (string, error) { return strconv.Itoa(fib(number(a[0]))), nil },
	"recurse": func(*sdk.Call, []string) (string, error) { return strconv.Itoa(recurse(0)), nil },
	"hog": func(_ *sdk.Call, a []string) (string, error) {
		for range number(a[0]) {
			hoard = append(hoard, make([]byte, 1<<20))
		}
		return "", nil
	},
	"sleep": func(_ *sdk.Call, a []string) (string, error) {
		duration, err := time.ParseDuration(a[0])
		time.Sleep(duration)
		return "", err
	},
	"panic": func(_ *sdk.Call, a []string) (string, error) { panic(a[0]) },
	"exit":  func(_ *sdk.Call, a []string) (string, error) { os.Exit(number(a[0])); return "", nil },
	"flood": func(*sdk.Call, []string) (string, error) {
		for line := strings.Repeat("x", 999); ; {
			fmt.Println(line)
		}
	},
	"print": func(_ *sdk.Call, a []string) (string, error) { _, err := fmt.Print(a[0]); return "", err },

	"get": func(c *sdk.Call, a []string) (string, error) { return found(c.State().Get(a[0])) },
	"put": func(c *sdk.Call, a []string) (string, error) {
		return "", c.State().Put(a[0], []byte(strings.Repeat(a[1], max(number(a[2]), 1))))
	},
	"delete": func(c *sdk.Call, a []string) (string, error) { return "", c.State().Delete(a[0]) },
	"commit": func(c *sdk.Call, _ []string) (string, error) { return "", c.State().Commit() },
	"scan": func(c *sdk.Call, a []string) (string, error) {
		entries, err := c.State().Scan(a[0], a[1], number(a[2]))
		keys := make([]string, len(entries))
		for i, entry := range entries {
			keys[i] = entry.Key
		}
		return fmt.Sprint(keys), err
	},
	"increment": func(c *sdk.Call, a []string) (string, error) {
		value, _, err := c.State().Get(a[0])
		next := strconv.Itoa(number(string(value)) + 1)
		return next, errors.Join(err, c.State().Put(a[0], []byte(next)))
	},
	"cache-get":    func(c *sdk.Call, a []string) (string, error) { return found(c.Cache().Get(a[0])) },
	"cache-delete": func(c *sdk.Call, a []string) (string, error) { return "", c.Cache().Delete(a[0]) },
	"cache-put": func(c *sdk.Call, a []string) (string, error) {
		return "", c.Cache().Put(a[0], []byte(a[1]), time.Duration(number(a[2]))*time.Millisecond)
	},

	"config": func(c *sdk.Call, a []string) (string, error) { return c.Config(a[0]), nil },
	"crowd":  crowd,
	"secret": func(c *sdk.Call, a []string) (string, error) { return c.Secret(a[0]) },
	"http": func(c *sdk.Call, a []string) (string, error) {
		response, err := c.HTTP(sdk.Request{Method: a[0], URL: a[1], Body: []byte(a[2]), Header: sdk.Header{"x-asked": {"yes"}}})
		return fmt.Sprint(response.Status, " ", response.Header.Get("x-answered"), " ", string(response.Body)), err
	},
	"read": func(_ *sdk.Call, a []string) (string, error) {
		data, err := os.ReadFile(a[0])
		return string(data), err
	},
	"write": func(_ *sdk.Call, a []string) (string, error) {
		return "", os.WriteFile(a[0], []byte(a[1]), 0o600)
	},
	"mkdir":   func(_ *sdk.Call, a []string) (string, error) { return "", os.MkdirAll(a[0], 0o700) },
	"rename":  func(_ *sdk.Call, a []string) (string, error) { return "", os.Rename(a[0], a[1]) },
	"remove":  func(_ *sdk.Call, a []string) (string, error) { return "", os.RemoveAll(a[0]) },
	"symlink": func(_ *sdk.Call, a []string) (string, error) { return "", os.Symlink(a[0], a[1]) },
	"ls": func(_ *sdk.Call, a []string) (string, error) {
		entries, err := os.ReadDir(a[0])
		return fmt.Sprint(entries), err
	},

	"tools": func(c *sdk.Call, _ []string) (string, error) {
		listings, err := c.Tools()
		addresses := make([]string, len(listings))
		for i, listing := range listings {
			addresses[i] = listing.Address
		}
		return fmt.Sprint(addresses), err
	},
	"call": func(c *sdk.Call, a []string) (string, error) {
		var arguments any
		if a[1] != "" {
			arguments = json.RawMessage(a[1])
		}
		reply, err := c.CallTool(a[0], arguments)
		return reply.Text, err
	},
	"caller": func(c *sdk.Call, _ []string) (string, error) {
		caller := c.Caller()
		return fmt.Sprint(caller.Identity, " ", caller.Groups, " ", caller.TimeLeft > 0), nil
	},
	"progress": func(c *sdk.Call, a []string) (string, error) { c.Progress(1, 2, a[0]); return "", nil },
	"log":      func(c *sdk.Call, a []string) (string, error) { c.Logf(a[0], "%s", a[1]); return "", nil },
	"ask-user": func(c *sdk.Call, a []string) (string, error) {
		answer, answered, err := c.AskUser(a[0])
		return found([]byte(answer), answered, err)
	},
	"ask-model": func(c *sdk.Call, a []string) (string, error) { return c.AskModel(a[0], a[1], 10) },
	"roots": func(c *sdk.Call, _ []string) (string, error) {
		var result json.RawMessage
		err := c.Ask("roots/list", struct{}{}, &result)
		return string(result), err
	},
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

func found(value []byte, ok bool, err error) (string, error) {
	if !ok {
		return "absent", err
	}
	return string(value), err
}

func fib(n int) int {
	if n < 2 {
		return n
	}
	return fib(n-1) + fib(n-2)
}

func recurse(n int) int { return recurse(n+1) + 1 } //nolint:staticcheck // it is meant to overflow

// crowd reads two config values on a goroutine each. Every byte of a value must be its name.
func crowd(c *sdk.Call, a []string) (string, error) {
	done := make(chan error)
	for _, name := range a[:2] {
		go func() {
			for range 100 {
				if value := c.Config(name); value == "" || strings.Count(value, name) != len(value) {
					done <- fmt.Errorf("the value of %s is %.10q", name, value)
					return
				}
			}
			done <- nil
		}()
	}
	return "", errors.Join(<-done, <-done)
}
