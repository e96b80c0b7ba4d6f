package dashboard

import (
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

func request(d *Dashboard, route, secret string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	r := httptest.NewRequest(method, path, nil)
	w := httptest.NewRecorder()
	r.Header.Set("Authorization", "Bearer "+secret)
	d.ServeHTTP(w, r)
	return w
}

func newCode(d *Dashboard) string { return strings.TrimPrefix(d.SignIn(), "/ui/#code=") }

// apiRoutes returns the routes behind the session. A ServeMux lists none, so they are read from the
// source, and one that is added is tested too.
func apiRoutes(t *testing.T) []string {
	source, err := os.ReadFile("dashboard.go")
	if err != nil {
		t.Fatal(err)
	}
	routes := regexp.MustCompile(`[A-Z]+ /ui/api/[^"]+`).FindAllString(string(source), -1)
	if !slices.Contains(routes, "POST /ui/api/approve") {
		t.Fatalf("the routes are %q", routes)
	}
	return slices.DeleteFunc(routes, func(route string) bool { return route == "POST /ui/api/session" })
}

func TestTheAPINeedsASessionFromAnUnusedCode(t *testing.T) {
	node, err := runtime.New(runtime.Config{})
	if err != nil {
		t.Fatal(err)
	}
	defer node.Close()
	d := New(node)
	code := newCode(d)
	for _, route := range apiRoutes(t) {
		for _, secret := range []string{"", code} {
			if got := request(d, route, secret).Code; got != http.StatusUnauthorized {
				t.Errorf("%s gave %d with no session", route, got)
			}
		}
		// A page of another origin can send the session's header only if this request allows it.
		_, path, _ := strings.Cut(route, " ")
		preflight := request(d, "OPTIONS "+path, "")
		if preflight.Code != http.StatusMethodNotAllowed || preflight.Header().Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("a preflight for %s gave %d, %v", route, preflight.Code, preflight.Header())
		}
	}
	session := request(d, "POST /ui/api/session", code).Body.String()
	if got := request(d, "GET /ui/api/state", session).Code; got != http.StatusOK {
		t.Errorf("a session got %d", got)
	}
	for _, secret := range []string{code, session} {
		if got := request(d, "POST /ui/api/session", secret).Code; got != http.StatusUnauthorized {
			t.Errorf("a used code, or a session, started another: %d", got)
		}
	}
}

func TestCodesAndSessionsExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := New(nil)
		code := newCode(d)
		session := request(d, "POST /ui/api/session", newCode(d)).Body.String()
		time.Sleep(codeLifetime)
		late := request(d, "POST /ui/api/session", code).Code
		time.Sleep(sessionLifetime)
		if ended := request(d, "GET /ui/api/state", session).Code; late != http.StatusUnauthorized || ended != http.StatusUnauthorized {
			t.Errorf("an old code got %d, and an old session %d", late, ended)
		}
	})
}
