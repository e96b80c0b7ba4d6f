package dispatch

import (
	"reflect"
	"testing"
	"unsafe"

	"github.com/meshlite/meshlite/tool"
)

func TestNoCallerGetsThePrincipalOfTheOneBefore(t *testing.T) {
	callers := []tool.Caller{
		{Identity: "token:ann"},
		{Identity: "token:bob"},
		{Identity: "token:ann", Tenant: "acme"},
		{Identity: "token:ann", Groups: []string{"admins"}},
		{Identity: "token:ann", Groups: []string{"guests"}},
	}
	var d Dispatcher
	for _, first := range callers {
		for _, second := range callers {
			d.ownPrincipal(&first)
			if got := d.ownPrincipal(&second); !reflect.DeepEqual(*got, second.Principal()) {
				t.Errorf("after %v, %v got %v", first.Principal(), second.Principal(), *got)
			}
		}
	}
}

// A field more would move it to the allocator's next size, which is a sixth larger.
func TestAnActiveCallStaysSmall(t *testing.T) {
	if size := unsafe.Sizeof(activeCall{}); size > 384 {
		t.Errorf("it has %d bytes", size)
	}
}
