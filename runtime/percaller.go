package runtime

// This file makes the source of a server whose callers each have their own credentials.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/meshlite/meshlite/runtime/internal/credentials"
	"github.com/meshlite/meshlite/runtime/internal/upstream"
)

// callerCredentials is the [Server.Credentials] that gives each identity its own.
const callerCredentials = "caller"

// These bound what runs at once for one such server.
const (
	maxIdentityChildren = 64
	maxIdentitySessions = 512
	// maxIdentityClients is for each identity, if the server also has "share": "caller".
	maxIdentityClients = 4
)

// A perCallerServer is the source of such a server, and the description that it was made from.
type perCallerServer struct {
	*credentials.Source
	server Server
}

// neededSecrets returns the names of the callers' secrets that the server is given.
func (s Server) neededSecrets() ([]string, error) {
	return credentials.References(slices.Concat(slices.Collect(maps.Values(s.Headers)), slices.Collect(maps.Values(s.Env))))
}

// hasOwnAuthorization reports whether the description gives an Authorization header, which turns OAuth off.
func (s Server) hasOwnAuthorization() bool {
	for name := range s.Headers {
		if strings.EqualFold(name, "Authorization") {
			return true
		}
	}
	parsed, err := url.Parse(s.URL)
	return err == nil && parsed.User != nil
}

func (s Server) checkCredentials() error {
	needed, err := s.neededSecrets()
	misplaced, misplacedErr := credentials.References(append([]string{s.URL, s.Command, s.Cwd, s.HeadersHelper, s.OAuth.ClientSecret}, s.Args...))
	perCaller := s.Credentials == callerCredentials
	switch {
	case s.Credentials != "" && s.Credentials != "node" && !perCaller:
		return fmt.Errorf(`"credentials" is %q, and must be "node" or "caller"`, s.Credentials)
	case err != nil:
		return err
	case len(misplaced) > 0 || misplacedErr != nil:
		return errors.New(`${caller:NAME} can be used only in "headers" and "env"`)
	case len(needed) > 0 && !perCaller:
		return fmt.Errorf(`${caller:%s} needs "credentials": "caller"`, needed[0])
	case perCaller && s.OAuth.Grant == clientCredentials:
		return errors.New(`client credentials are the node's, and cannot be used with "credentials": "caller"`)
	case perCaller && len(needed) == 0 && s.hasOwnAuthorization():
		return errors.New(`with "credentials": "caller", a fixed authorization would make every caller the same user; put ${caller:NAME} in the header, or remove it`)
	default:
		return nil
	}
}

// withSecrets returns the server as an identity with these secrets reaches it.
func (s Server) withSecrets(secrets map[string]string) Server {
	s.Headers = credentials.Expand(s.Headers, secrets)
	s.Env = credentials.Expand(s.Env, secrets)
	s.Redact = slices.AppendSeq(slices.Clone(s.Redact), maps.Values(secrets))
	return s
}

// newPerCallerServer is for a server that has passed its Check.
func (n *Node) newPerCallerServer(name string, server Server) *perCallerServer {
	// Identities connect long after this returns, when the program may have changed its own copies.
	server.Headers = maps.Clone(server.Headers)
	server.Env = maps.Clone(server.Env)
	server.Args = slices.Clone(server.Args)
	needed, _ := server.neededSecrets()
	cfg := credentials.Config{
		Name:   name,
		Keeper: n.credentialKeeper(),
		Needs:  needed,
		NewServer: func(owner credentials.Owner, secrets map[string]string) *upstream.Source {
			return n.newCallersUpstream(owner, server.withSecrets(secrets))
		},
		LoginLink:    n.loginLink,
		Secrets:      n.newUpstream(n.serverOptions(name, server), server, nil).Secrets(),
		MaxRunning:   maxIdentityChildren,
		IdleTimeout:  cmp.Or(server.IdleTimeout, upstream.DefaultIdleTimeout),
		StartTimeout: server.StartTimeout,
		CallTimeout:  max(n.limits.CallTimeout, server.Timeout),
		TaskTimeout:  n.limits.TaskTimeout,
		Log:          n.log,
	}
	if server.URL != "" {
		cfg.MaxRunning = maxIdentitySessions
	}
	source := credentials.NewSource(cfg)
	serving, _ := n.dispatch.Serving(name)
	if predecessor, ok := serving.Callers.(*perCallerServer); ok {
		source.Succeed(predecessor.Source)
	}
	return &perCallerServer{Source: source, server: server}
}

// newCallersUpstream returns one owner's client of a server, whose description has that owner's secrets in it.
func (n *Node) newCallersUpstream(owner credentials.Owner, server Server) *upstream.Source {
	opts := n.serverOptions(owner.Source, server)
	opts.MaxCallers = maxIdentityClients
	opts.Log = opts.Log.With("identity", owner.Identity)
	if server.URL == "" {
		return n.newUpstream(opts, server, nil)
	}
	// The description may have changed since the secrets were stored.
	if err := server.endpoint().Check(); err != nil {
		return upstream.Broken(opts, err)
	}
	return n.newUpstream(opts, server, n.newAccount(owner, server))
}
