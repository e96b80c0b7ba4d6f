package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	goruntime "runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

func init() {
	register(suite{name: "tenants", about: "Start-up time and memory with idle tenants", order: 56, run: tenantsSuite})
	children["tenants"] = tenantsChild
}

// A tenantsUsage is what the process of a node holds.
type tenantsUsage struct {
	Resident   int64
	Heap       int64 // with stacks, after a collection
	Store      int64
	Goroutines int
}

// A tenantsStart is one start of a node whose store has tenants.
type tenantsStart struct {
	startUp, firstCall, secondCall time.Duration
	idle, loaded                   tenantsUsage
}

func tenantName(i int) string { return fmt.Sprint("t", i) }

func tenantsSuite(b *bench) error {
	module, err := b.buildGuest("echo")
	if err != nil {
		return err
	}
	counts := scaled(b, []int{0, 100, 1000}, []int{0, 4})
	var trials []func() (tenantsStart, error)
	for _, count := range counts {
		b.progress("making %s tenants", whole(count))
		dir, err := b.tempDir()
		if err != nil {
			return err
		}
		if err := b.makeTenants(dir, count, module); err != nil {
			return err
		}
		trials = append(trials, func() (tenantsStart, error) { return b.startWithTenants(dir, count) })
	}
	samples, err := interleave(b, "starts", scaled(b, 5, 1), trials...)
	if err != nil {
		return err
	}

	idle := b.table("A node that has just started, and whose tenants nobody has used", "Tenants", "Start-up", "Resident", "Go heap", "Goroutines", "Store file")
	used := b.table("The same node when they are used", "Tenants", "First call", "Another tenant's first call", "Resident, all listed", "Go heap", "Goroutines")
	for i, count := range counts {
		timeOf := func(part func(tenantsStart) time.Duration) string { return duration(medianOf(samples[i], part)) }
		sizeOf := func(part func(tenantsStart) int64) string { return byteSize(medianOf(samples[i], part)) }
		first := samples[i][0]
		idle.row(whole(count), timeOf(func(s tenantsStart) time.Duration { return s.startUp }),
			sizeOf(func(s tenantsStart) int64 { return s.idle.Resident }), sizeOf(func(s tenantsStart) int64 { return s.idle.Heap }),
			whole(first.idle.Goroutines), byteSize(first.idle.Store))
		if count > 0 {
			used.row(whole(count), timeOf(func(s tenantsStart) time.Duration { return s.firstCall }),
				timeOf(func(s tenantsStart) time.Duration { return s.secondCall }),
				sizeOf(func(s tenantsStart) int64 { return s.loaded.Resident }), sizeOf(func(s tenantsStart) int64 { return s.loaded.Heap }),
				whole(first.loaded.Goroutines))
		}
	}
	return nil
}

// forEachTenant works on several tenants at once, so that their writes share syncs.
func forEachTenant(count int, do func(name string) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for i := range count {
		group.Go(func() error { return do(tenantName(i)) })
	}
	return group.Wait()
}

// makeTenants leaves a store in which each tenant has quotas, a plugin, a token and a schedule, and has made a call.
func (b *bench) makeTenants(dir string, count int, module []byte) error {
	// The lower limit has idle instances closed as the tenants are made.
	node, err := runtime.New(runtime.Config{DataDir: dir, Limits: tool.Limits{PluginTotalMemory: 512 * tool.MiB}})
	if err != nil {
		return err
	}
	options := runtime.TenantOptions{Limits: runtime.TenantLimits{Calls: "1000/h", ProcessorTime: "60s/h", State: tool.MiB}}
	err = forEachTenant(count, func(name string) error {
		tenant, err := node.Tenant(b.ctx, name, options)
		if err != nil {
			return err
		}
		_, tokenErr := tenant.CreateToken(b.ctx, "client", runtime.TokenOptions{Allow: []string{"**"}})
		installErr := tenant.Install(b.ctx, "crm", runtime.Plugin{Module: module})
		scheduleErr := tenant.SetSchedule(b.ctx, "daily", runtime.Schedule{Every: 24 * time.Hour, Call: "crm/echo"})
		return errors.Join(tokenErr, installErr, scheduleErr, greetTenant(b.ctx, node, name))
	})
	return errors.Join(err, node.Close())
}

func greetTenant(ctx context.Context, node *runtime.Node, name string) error {
	tenant, err := node.OpenTenant(ctx, name)
	if err != nil {
		return err
	}
	result, err := tenant.Call(ctx, "crm/hello", map[string]string{"name": name})
	return checkGuestReply([]byte(result.Text()), "Hello, "+name, err)
}

func (b *bench) startWithTenants(dir string, count int) (s tenantsStart, err error) {
	err = b.scoped(func() error {
		args := childArgs("tenants", dir)
		node := &process{Cmd: exec.CommandContext(b.ctx, args[0], args[1:]...)}
		node.Stderr = os.Stderr
		began := time.Now()
		if err := b.launch(node); err != nil {
			return err
		}
		if err := node.request("ready 0", new(bool)); err != nil {
			return err
		}
		s.startUp = time.Since(began)
		if err := node.request("usage 0", &s.idle); err != nil || count == 0 {
			return err
		}
		return errors.Join(
			node.request("call 0", &s.firstCall),
			node.request("call 1", &s.secondCall),
			node.request(fmt.Sprint("list ", count), new(bool)),
			node.request("usage 0", &s.loaded),
		)
	})
	return s, err
}

// tenantsChild runs a node on a data folder, and obeys lines of a command and a number until its input ends.
func tenantsChild(args []string) error {
	signal.Ignore(os.Interrupt) // It closes its node first, so that the next start finds the store as this one did.
	node, err := runtime.New(runtime.Config{DataDir: args[0]})
	if err != nil {
		return err
	}
	defer node.Close()
	lines := bufio.NewScanner(os.Stdin)
	for lines.Scan() {
		var command string
		var number int
		if _, err := fmt.Sscan(lines.Text(), &command, &number); err != nil {
			return err
		}
		reply, err := obeyOnTenants(context.Background(), node, command, number)
		if err != nil {
			return fmt.Errorf("%s: %w", command, err)
		}
		if err := json.NewEncoder(os.Stdout).Encode(reply); err != nil {
			return err
		}
	}
	return lines.Err()
}

func obeyOnTenants(ctx context.Context, node *runtime.Node, command string, number int) (any, error) {
	switch command {
	case "ready":
		return true, node.Ready()
	case "call":
		began := time.Now()
		err := greetTenant(ctx, node, tenantName(number))
		return time.Since(began), err
	case "list":
		return true, forEachTenant(number, func(name string) error {
			tenant, err := node.OpenTenant(ctx, name)
			if err != nil {
				return err
			}
			tools, err := tenant.Tools(ctx)
			if err == nil && len(tools) == 0 {
				return fmt.Errorf("%s has no tools", name)
			}
			return err
		})
	case "usage":
		time.Sleep(500 * time.Millisecond) // Anything that the node does by itself after its start counts too.
		usage := tenantsUsage{Heap: liveBytes(), Store: int64(node.Metrics().StoreSize), Goroutines: goruntime.NumGoroutine()}
		var err error
		usage.Resident, err = residentBytes()
		return usage, err
	default:
		return nil, errors.New("there is no such command")
	}
}
