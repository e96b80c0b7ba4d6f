package access

import (
	"strings"
	"testing"

	"github.com/meshlite/meshlite/tool"
)

func TestCheck(t *testing.T) {
	engine := New(func() {})
	engine.SetExport([]string{"notes/*", "**/x"}, false)
	engine.Grant("token:ci", []string{"fs/read_*"})
	engine.Grant("plugin:agent", []string{"b/notes/*"})
	err := engine.SetRules([]Rule{
		{Who: []string{"*"}, Allow: []string{"open/*"}, Deny: []string{"**/secret", "fs/file:///etc/**"}},
		{Who: []string{"group:eng", "user:ada"}, Allow: []string{"fs/*"}, Confirm: []string{"fs/write"}},
		{Who: []string{"peer:lab-*"}, Allow: []string{"fs/stat"}, Deny: []string{"notes/wipe"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		who     tool.Identity
		group   string
		address string
		want    Verdict
	}{
		{tool.Program, "", "fs/secret", Allow},
		{"", "", "open/a", Deny},
		{tool.Local, "", "open/a", Allow},
		{tool.Local, "", "fs/read_a", Deny},
		{"token:ci", "", "fs/read_a", Allow},
		{"token:ci", "", "fs/write", Deny},
		{"token:ci", "", "open/secret", Deny},
		{"user:bob", "", "fs/read_a", Deny},
		{"user:bob", "eng", "fs/read_a", Allow},
		{"user:ada", "", "fs/write", Confirm},
		{"user:ada", "", "b/fs/write", Deny},
		{"user:ada", "", tool.Address("", "fs", "file:///home/a"), Allow},
		{"user:ada", "", tool.Address("", "fs", "file:///etc/passwd"), Deny},
		{"peer:b", "", "notes/wipe", Allow},
		{"peer:b", "", "open/a", Deny},
		{"peer:b", "", "c/s/x", Deny},
		{"peer:lab-1", "", "notes/wipe", Deny},
		{"peer:lab-1", "", "fs/stat", Allow},
		{"plugin:agent", "", "b/notes/add", Allow},
		{"plugin:agent", "", "b/notes/secret", Deny},
		{"plugin:agent", "", "open/a", Deny},
	} {
		caller := &tool.Caller{Identity: test.who, Groups: strings.Fields(test.group)}
		remote := strings.Count(test.address, "/") == 2
		if got := engine.Check(caller, test.address, remote); got != test.want {
			t.Errorf("%q on %s: got %d, want %d", test.who, test.address, got, test.want)
		}
	}
}

func TestWithoutRulesOnlyLocalClientsGetEverything(t *testing.T) {
	engine := New(func() {})
	const remote = false
	verdicts := map[tool.Identity]Verdict{tool.Local: Allow, "user:a": Deny, "token:a": Deny, "peer:a": Deny, "plugin:a": Deny}
	for who, want := range verdicts {
		if got := engine.Check(&tool.Caller{Identity: who}, "a/b", remote); got != want {
			t.Errorf("%s: got %d, want %d", who, got, want)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for says, rule := range map[string]Rule{
		`"who" is empty`:     {Allow: []string{"a/*"}},
		`"ci" is not`:        {Who: []string{"ci"}},
		"matches no address": {Who: []string{"*"}, Deny: []string{"*"}},
		`the rate "5"`:       {Who: []string{"*"}, Rate: "5"},
	} {
		if err := CheckRules([]Rule{rule}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %s", err, says)
		}
	}
}

func TestOnlyAPatternThatNamesScriptsDecidesAboutThem(t *testing.T) {
	engine := New(func() {})
	engine.SetExport([]string{"**"}, true)
	engine.Grant("token:few", []string{"fs/read_*"})
	engine.Grant("plugin:wide", []string{"**"})
	engine.Grant("plugin:granted", []string{ScriptAddress})
	err := engine.SetRules([]Rule{
		{Who: []string{"user:careful"}, Allow: []string{"fs/*"}, Deny: []string{"*/run_*"}, Confirm: []string{"**"}},
		{Who: []string{"user:asked"}, Confirm: []string{"@node/*"}},
		{Who: []string{"user:banned"}, Deny: []string{ScriptAddress}},
		{Who: []string{"user:gone"}, Deny: []string{"**"}},
	})
	if err != nil {
		t.Fatal(err)
	}
	for who, want := range map[tool.Identity]Verdict{
		"token:few": Allow, "user:careful": Allow, "user:asked": Confirm, "user:banned": Deny, "user:gone": Deny,
		"plugin:wide": Deny, "plugin:granted": Allow, "peer:b": Deny,
	} {
		const remote = false
		if got := engine.Check(&tool.Caller{Identity: who}, ScriptAddress, remote); got != want {
			t.Errorf("%s got %v, want %v", who, got, want)
		}
	}
}
