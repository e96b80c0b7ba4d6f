package memorycache

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/internal/quota"
	"github.com/meshlite/meshlite/tool"
)

func put(t *testing.T, c *Cache, key string, lifetime time.Duration) {
	t.Helper()
	if err := c.Put(key, make([]byte, 1000), lifetime); err != nil {
		t.Fatal(err)
	}
}

func wantKeys(t *testing.T, c *Cache, want string) {
	t.Helper()
	var got string
	for _, key := range []string{"a", "b", "c"} {
		if _, ok := c.Get(key); ok {
			got += key
		}
	}
	if got != want {
		t.Errorf("the cache has %q, want %q", got, want)
	}
}

func TestEntriesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(tool.MiB, nil)
		put(t, c, "a", time.Minute)
		put(t, c, "b", 0)
		time.Sleep(time.Minute - time.Nanosecond)
		wantKeys(t, c, "ab")
		time.Sleep(time.Nanosecond)
		wantKeys(t, c, "b")
	})
}

func TestTheLeastRecentlyUsedIsEvicted(t *testing.T) {
	for _, c := range []*Cache{New(2500, nil), New(tool.MiB, quota.NewBudget(2500))} {
		put(t, c, "a", 0)
		put(t, c, "b", 0)
		c.Get("a")
		put(t, c, "c", 0)
		wantKeys(t, c, "ac")
		c.Clear()
		if c.shared[0].Used() != 0 {
			t.Errorf("an empty cache holds %s", c.shared[0].Used())
		}
	}
}

func TestARefusedValueLeavesNoStaleOne(t *testing.T) {
	c := New(2500, nil)
	put(t, c, "a", 0)
	put(t, c, "b", 0)
	if err := c.Put("a", make([]byte, 2500), 0); tool.CodeOf(err) != tool.TooLarge {
		t.Errorf("got %v", err)
	}
	wantKeys(t, c, "b")
}

func TestAValueMustFitEverySharedBudget(t *testing.T) {
	wide, narrow := quota.NewBudget(10_000), quota.NewBudget(1000)
	c := New(10_000, wide, narrow)
	if err := c.Put("large", make([]byte, 2000), 0); tool.CodeOf(err) != tool.Overloaded {
		t.Errorf("a value over one budget gave %v", err)
	}
	if err := c.Put("small", make([]byte, 500), 0); err != nil || wide.Used() != narrow.Used() {
		t.Errorf("got %v, and the budgets hold %s and %s", err, wide.Used(), narrow.Used())
	}
	c.Clear()
	if wide.Used()+narrow.Used() != 0 {
		t.Errorf("an empty cache holds %s and %s", wide.Used(), narrow.Used())
	}
}
