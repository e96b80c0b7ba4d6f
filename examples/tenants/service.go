package main

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/meshlite/meshlite/runtime"
	"github.com/meshlite/meshlite/tool"
)

// plan is what every customer gets: the service's model, and these quotas.
var plan = runtime.TenantOptions{
	Share: []string{chatAddress},
	Limits: runtime.TenantLimits{
		Calls:         "1000/h",
		Tokens:        "200000/d",
		ProcessorTime: "10m/h",
		Instances:     4,
		Memory:        256 * tool.MiB,
		State:         64 * tool.MiB,
		Tasks:         100,
		Plugins:       10,
		Modules:       64 * tool.MiB,
	},
}

const (
	maxModule   = 16 * tool.MiB
	maxQuestion = 16 * tool.KiB
	// uploadTimeout bounds the reading of a request's body.
	uploadTimeout = time.Minute
)

// A service keeps nothing of its own: the node has the customers, and their keys follow from the admin's.
type service struct {
	node     *runtime.Node
	adminKey string
}

func newService(node *runtime.Node, adminKey string) http.Handler {
	s := &service{node: node, adminKey: adminKey}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /customers/{customer}", s.signUp)
	routes.Handle("PUT /customers/{customer}/plugins/{plugin}", s.forCustomer(upload))
	routes.Handle("POST /customers/{customer}/ask", s.forCustomer(ask))
	routes.Handle("GET /customers/{customer}/usage", s.forCustomer(reportUsage))
	return routes
}

func (s *service) keyOf(customer string) string {
	mac := hmac.New(sha256.New, []byte(s.adminKey))
	mac.Write([]byte(customer))
	return hex.EncodeToString(mac.Sum(nil))
}

// authorize answers a request that lacks the key, and reports whether it has it.
func authorize(w http.ResponseWriter, r *http.Request, key string) bool {
	if hmac.Equal([]byte(r.Header.Get("Authorization")), []byte("Bearer "+key)) {
		return true
	}
	http.Error(w, "the key is wrong or missing", http.StatusUnauthorized)
	return false
}

// signUp makes a customer, or puts one that exists on the current plan.
func (s *service) signUp(w http.ResponseWriter, r *http.Request) {
	if !authorize(w, r, s.adminKey) {
		return
	}
	tenant, err := s.node.Tenant(r.Context(), r.PathValue("customer"), plan)
	if err != nil {
		writeError(w, err)
		return
	}
	writeJSON(w, map[string]string{"key": s.keyOf(tenant.Name())})
}

// A customerHandler gets only the customer's tenant, and so can reach nothing of another's.
type customerHandler func(w http.ResponseWriter, r *http.Request, tenant *runtime.Tenant) error

func (s *service) forCustomer(handle customerHandler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("customer")
		if !authorize(w, r, s.keyOf(name)) {
			return
		}
		tenant, err := s.node.OpenTenant(r.Context(), name)
		if err == nil {
			err = handle(w, r, tenant)
		}
		if err != nil {
			writeError(w, err)
		}
	})
}

// upload installs a module. The service chooses its grants, and not the customer.
func upload(w http.ResponseWriter, r *http.Request, tenant *runtime.Tenant) error {
	module, err := readBody(w, r, maxModule)
	if err != nil {
		return err
	}
	name := r.PathValue("plugin")
	if name == modelName { // A tenant's own source would hide the shared one.
		return tool.Errorf(tool.Invalid, tool.NotRun, "a plugin cannot be named %q", modelName)
	}
	err = tenant.Install(r.Context(), name, runtime.Plugin{Module: module, Allow: runtime.Allow{State: true}})
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func ask(w http.ResponseWriter, r *http.Request, tenant *runtime.Tenant) error {
	question, err := readBody(w, r, maxQuestion)
	if err != nil {
		return err
	}
	answer, err := converse(r.Context(), tenant, string(question))
	if err == nil {
		writeJSON(w, map[string]string{"answer": answer})
	}
	return err
}

func reportUsage(w http.ResponseWriter, r *http.Request, tenant *runtime.Tenant) error {
	usage, err := tenant.Usage(r.Context())
	if err == nil {
		writeJSON(w, usage)
	}
	return err
}

func readBody(w http.ResponseWriter, r *http.Request, limit tool.Size) ([]byte, error) {
	controller := http.NewResponseController(w)
	_ = controller.SetReadDeadline(time.Now().Add(uploadTimeout)) // Every connection of net/http can have one.
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, tool.Errorf(tool.TooLarge, tool.NotRun, "the body is larger than %s", limit)
	}
	if err != nil {
		return nil, tool.Errorf(tool.Invalid, tool.NotRun, "read the body: %w", err)
	}
	return body, controller.SetReadDeadline(time.Time{})
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
}

var statusByCode = map[tool.Code]int{
	tool.Invalid:    http.StatusBadRequest,
	tool.NotFound:   http.StatusNotFound,
	tool.TooLarge:   http.StatusRequestEntityTooLarge,
	tool.Overloaded: http.StatusTooManyRequests,
}

func writeError(w http.ResponseWriter, err error) {
	if failure, ok := errors.AsType[*tool.Error](err); ok && failure.RetryAfter > 0 {
		w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(failure.RetryAfter.Seconds()))))
	}
	http.Error(w, err.Error(), cmp.Or(statusByCode[tool.CodeOf(err)], http.StatusBadGateway))
}
