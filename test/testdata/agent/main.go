// Agent is a plugin whose tools follow a script, so that one module serves all the tests of runs.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/meshlite/meshlite/plugins/sdk"
)

// version is replaced in the built module, to make another version of it.
const version = "version-one"

// A script is a list of commands, each a name and its arguments. A name that starts with "try-"
// gives its error as its line. "parallel" takes whole scripts, as JSON.
type script struct {
	User     string     `json:"user,omitempty"`
	Commands [][]string `json:"commands"`
}

func init() {
	sdk.Tool("run", "Follow a script as a run", follow, sdk.Durable)
	sdk.Tool("keyed", "Follow a script as a run, with one user's state", follow, sdk.Durable, sdk.KeyedBy("user"))
	sdk.Tool("plain", "Follow a script as an ordinary call", follow)
	sdk.Tool("plain_keyed", "Follow a script with one user's state", follow, sdk.KeyedBy("user"))
	sdk.Tool("plain_own", "Follow a script with its caller's state", follow, sdk.KeyedByCaller)
	sdk.Tool("chaos", "Take steps that depend on all that is usually not deterministic", chaos, sdk.Durable)
}

func main() {}

// follow returns a line for each command.
func follow(c *sdk.Call, in script) (string, error) {
	var lines []string
	for _, command := range in.Commands {
		name, optional := strings.CutPrefix(command[0], "try-")
		args := make([]string, max(len(command)-1, 3))
		copy(args, command[1:])
		line, err := do(c, name, args)
		if failure, ok := errors.AsType[*sdk.Error](err); ok && optional {
			line = fmt.Sprintf("%s notRun=%t: %s", failure.Code, failure.NotRun, failure.Message)
		} else if err != nil {
			return "", err
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n"), nil
}

func do(c *sdk.Call, name string, args []string) (string, error) {
	switch name {
	case "call":
		reply, err := c.CallTool(args[0], rawOrNil(args[1]))
		return reply.Text, err
	case "call-with":
		reply, err := c.CallToolWith(args[0], nil, sdk.CallOptions{IdempotencyKey: args[1], Timeout: duration(args[2])})
		return reply.Text, err
	case "tools":
		tools, err := c.Tools()
		return fmt.Sprintf("%s", tools), err
	case "size":
		reply, err := c.CallTool(args[0], nil)
		return strconv.Itoa(len(reply.Text)), err
	case "repeat":
		count, _ := strconv.Atoi(args[1])
		for range count {
			if _, err := c.CallTool(args[0], nil); err != nil {
				return "", err
			}
		}
		return "repeated", nil
	case "http":
		response, err := c.HTTP(sdk.Request{Method: args[0], URL: args[1], Timeout: duration(args[2])})
		return string(response.Body), err
	case "ask":
		answer, _, err := c.AskUserWithin(args[0], duration(args[1]))
		return answer, err
	case "model":
		return c.AskModel(args[0], "", 0)
	case "signal":
		var value json.RawMessage
		received, err := c.WaitSignal(args[0], duration(args[1]), &value)
		if !received {
			return "no signal", err
		}
		return string(value), err
	case "send":
		return "sent", c.Signal(args[0], args[1], rawOrNil(args[2]))
	case "start":
		return c.StartTaskAt(time.Now().Add(duration(args[2])), args[0], rawOrNil(args[1]))
	case "parallel":
		return parallel(c, args)
	case "within":
		ended := make(chan error, 1)
		go func() {
			_, err := parallel(c, args[1:])
			ended <- err
		}()
		select {
		case err := <-ended:
			return "ended", err
		case <-time.After(duration(args[0])):
			return "too late", nil
		}
	case "continue":
		return "", c.Continue(rawOrNil(args[0]))
	default:
		return doLocally(c, name, args)
	}
}

func doLocally(c *sdk.Call, name string, args []string) (string, error) {
	switch name {
	case "add", "get":
		var count int
		if _, err := c.State().Load(args[0], &count); err != nil || name == "get" {
			return strconv.Itoa(count), err
		}
		return strconv.Itoa(count + 1), c.State().Save(args[0], count+1)
	case "commit":
		return "committed", c.State().Commit()
	case "cache":
		old, _, err := c.Cache().Get(args[0])
		return string(old), errors.Join(err, c.Cache().Put(args[0], []byte(args[1]), 0))
	case "sleep":
		began := time.Now()
		time.Sleep(duration(args[0]))
		return fmt.Sprint("slept ", time.Since(began) >= duration(args[0])), nil
	case "sleep-until":
		clock, _ := strconv.Atoi(args[0])
		return sleepUntil(uint32(clock), duration(args[1]))
	case "now":
		return strconv.FormatInt(time.Now().UnixMilli(), 10), nil
	case "version":
		return version, nil
	case "config":
		return c.Config(args[0]), nil
	case "id":
		return c.Caller().Task, nil
	case "report":
		c.Progress(1, 2, args[0])
		c.Logf("info", "logged %s", args[0])
		fmt.Println("printed", args[0])
		return "reported", nil
	case "read":
		data, err := os.ReadFile(args[0])
		return string(data), err
	case "spin":
		for {
			os.Getenv("never")
		}
	case "block":
		select {}
	case "hog":
		megabytes, _ := strconv.Atoi(args[0])
		return strconv.Itoa(len(strings.Repeat("x", megabytes<<20))), nil
	case "panic":
		panic(args[0])
	default:
		return "", errors.New(name + " " + args[0])
	}
}

// parallel follows scripts at once, and returns their results in the order of the scripts.
func parallel(c *sdk.Call, scripts []string) (string, error) {
	results := make([]string, len(scripts))
	errs := make([]error, len(scripts))
	var branches sync.WaitGroup
	for i, encoded := range scripts {
		var branch script
		if json.Unmarshal([]byte(encoded), &branch) == nil {
			branches.Go(func() { results[i], errs[i] = follow(c, branch) })
		}
	}
	branches.Wait()
	return strings.TrimSpace(strings.Join(results, "\n")), errors.Join(errs...)
}

func rawOrNil(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

func duration(text string) time.Duration {
	parsed, _ := time.ParseDuration(text) // An empty one is zero.
	return parsed
}
