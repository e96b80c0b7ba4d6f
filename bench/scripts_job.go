package main

// This file counts what a client receives for one job, with and without code mode.

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/meshlite/meshlite/tool"
)

const (
	jobOrders    = 200
	jobCustomers = 50

	// jobMessage is what the job must send: the names of the customers whose orders are late.
	jobMessage = "Late: Customer 0, Customer 40, Customer 30, Customer 20, Customer 10"
	jobScript  = `const [{ orders }, { customers }] = await Promise.all([tools.shop__list_orders(), tools.crm__list_customers()]);
const names = orders.filter((order) => order.status === "late").map((order) => customers.find((c) => c.id === order.customer).name);
return tools.chat__send_message({ text: "Late: " + names.join(", ") });`
)

// jobTools returns the job's three tools, by address.
func jobTools() map[string]tool.Handler {
	list := func(key string, count int, item func(i int) string) tool.Handler {
		items := make([]string, count)
		for i := range items {
			items[i] = item(i)
		}
		result := tool.Structured(fmt.Appendf(nil, `{%q:[%s]}`, key, strings.Join(items, ",")))
		return func(context.Context, *tool.Call) (tool.Result, error) { return result, nil }
	}
	return map[string]tool.Handler{
		"shop/list_orders": list("orders", jobOrders, func(i int) string {
			status := "shipped"
			if i%40 == 0 {
				status = "late"
			}
			return fmt.Sprintf(`{"id":%d,"customer":%d,"status":%q,"total":%d.50,"placed":"2026-03-%02d"}`, i, i%jobCustomers, status, 10+i, 1+i%28)
		}),
		"crm/list_customers": list("customers", jobCustomers, func(i int) string {
			return fmt.Sprintf(`{"id":%d,"name":"Customer %[1]d","email":"customer%[1]d@example.com"}`, i)
		}),
		"chat/send_message": func(_ context.Context, call *tool.Call) (tool.Result, error) {
			if !bytes.Contains(call.Arguments, []byte(`"`+jobMessage+`"`)) {
				return tool.Failure(fmt.Sprintf("%s is not the job's message", call.Arguments)), nil
			}
			return tool.Text("sent"), nil
		},
	}
}

// A jobStep is one call that a client makes.
type jobStep struct{ name, arguments string }

func (b *bench) jobBytes(url string) error {
	script, _ := json.Marshal(map[string]string{"code": jobScript}) // Strings always encode.
	direct := []jobStep{{"shop__list_orders", `{}`}, {"crm__list_customers", `{}`}, {"chat__send_message", `{"text":"` + jobMessage + `"}`}}
	var scripted []jobStep
	for _, step := range direct {
		scripted = append(scripted,
			jobStep{"find_tools", fmt.Sprintf(`{"query":%q}`, strings.ReplaceAll(step.name, "_", " "))},
			jobStep{"describe_tool", fmt.Sprintf(`{"name":%q}`, step.name)})
	}
	scripted = append(scripted, jobStep{"run_code", string(script)})

	t := b.table("A job that uses three tools", "View", "Requests", "Bytes received", "Of those, in the job's results")
	for _, view := range []struct {
		expose string
		steps  []jobStep
	}{{"all", direct}, {"code", scripted}} {
		total, results, err := b.receivedBytes(url+"?expose="+view.expose, view.steps)
		if err != nil {
			return err
		}
		t.row("`"+view.expose+"`", whole(1+len(view.steps)), whole(total), whole(results))
	}
	return nil
}

// receivedBytes lists the tools and takes the steps. It returns the bytes of all replies, and of
// those that are not for finding tools.
func (b *bench) receivedBytes(url string, steps []jobStep) (total, results int, err error) {
	const format = `{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s` + modernMeta + `}}`
	client := b.newClient(url, modern)
	reply, _, err := client.post(b.ctx, "tools/list", "", fmt.Appendf(nil, format, "tools/list", ""))
	if err != nil {
		return 0, 0, err
	}
	total = len(reply)
	for _, step := range steps {
		params := fmt.Sprintf(`"name":%q,"arguments":%s,`, step.name, step.arguments)
		reply, _, err = client.post(b.ctx, "tools/call", step.name, fmt.Appendf(nil, format, "tools/call", params))
		if err != nil {
			return 0, 0, err
		}
		if !bytes.Contains(reply, []byte(`"content"`)) || bytes.Contains(reply, []byte(`"isError":true`)) {
			return 0, 0, fmt.Errorf("%s failed: %.600s", step.name, reply)
		}
		total += len(reply)
		if step.name != "find_tools" && step.name != "describe_tool" {
			results += len(reply)
		}
	}
	return total, results, nil
}
