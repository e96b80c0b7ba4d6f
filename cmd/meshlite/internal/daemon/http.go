package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/cmd/meshlite/internal/config"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/dashboard"
	"github.com/meshlite/meshlite/cmd/meshlite/internal/metrics"
	"github.com/meshlite/meshlite/internal/connlimit"
	"github.com/meshlite/meshlite/internal/grace"
	"github.com/meshlite/meshlite/runtime"
)

// endpoints are the URLs that a service has open. Each is "" if there is no port for it.
type endpoints struct {
	mcp     string
	monitor string        // set only if monitoring has a port of its own
	signIn  func() string // makes a URL that signs in to the dashboard; nil with no port
}

// listen opens the node's HTTP ports. The admin API is on none of them.
func (s *service) listen() (endpoints, error) {
	cfg := &s.cfg
	routes := http.NewServeMux()
	monitorRoutes := routes
	if cfg.MonitorListen != "" {
		monitorRoutes = http.NewServeMux()
	}
	mountMCP(routes, s.node.Node)
	ui := mountMonitor(monitorRoutes, s.node.Node)

	shares := connlimit.ProcessShares()
	var urls endpoints
	var uiBase string
	if cfg.Listen != "" {
		address := config.HostPort(cfg.Listen)
		if err := s.node.CheckListen(address); err != nil {
			return endpoints{}, err
		}
		base, err := s.ports.open(address, routes, shares.MCP, s.log)
		if err != nil {
			return endpoints{}, fmt.Errorf(`%w; choose another address with --listen or "listen"`, err)
		}
		urls.mcp = base + "/mcp"
		// Only an IPv6 address with a zone fails to parse, and no browser could open that.
		_ = s.node.SetHandlerURL(config.DialableURL(base) + "/mcp")
		uiBase = base
		if public, err := url.Parse(cfg.PublicURL); err == nil && public.Host != "" {
			uiBase = public.Scheme + "://" + public.Host
		}
	}
	if cfg.MonitorListen != "" {
		base, err := s.ports.open(config.HostPort(cfg.MonitorListen), monitorRoutes, shares.Monitor, s.log)
		if err != nil {
			return endpoints{}, fmt.Errorf(`%w; choose another address with --monitor-listen or "monitorListen"`, err)
		}
		urls.monitor = base
		uiBase = base
	}
	if uiBase != "" {
		urls.signIn = func() string { return config.DialableURL(uiBase) + ui.SignIn() }
	}
	return urls, nil
}

func mountMCP(routes *http.ServeMux, node *runtime.Node) {
	handler := node.Handler()
	for _, pattern := range []string{"/mcp", "/mcp/{$}", "/mcp/login/", runtime.OAuthMetadataPath, runtime.OAuthMetadataPath + "/"} {
		routes.Handle(pattern, handler)
	}
}

// mountMonitor adds the routes that are for operators, and returns the dashboard.
func mountMonitor(routes *http.ServeMux, node *runtime.Node) *dashboard.Dashboard {
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	// A failing source leaves the node ready: taking it out of rotation would take the healthy ones too.
	routes.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := node.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "ok\n")
	})
	routes.Handle("GET /metrics", metrics.Handler(node))
	ui := dashboard.New(node)
	routes.Handle("/ui/", ui)
	return ui
}

// ports are HTTP servers that share a certificate, and stop together.
type ports struct {
	servers     []*http.Server
	certificate atomic.Pointer[tls.Certificate]

	// onFailure is called if a server stops by itself.
	onFailure func(error)
}

// open serves handler at an address, to at most limit connections, and returns its base URL.
func (p *ports) open(address string, handler http.Handler, limit int, log *slog.Logger) (string, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", err
	}
	listener = limitConnections(listener, limit, log)
	// There is no timeout on a whole request: the handlers set their own, and streams have none.
	server := &http.Server{
		Handler:           countRequests(handler),
		ConnContext:       connlimit.NewContext,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	p.servers = append(p.servers, server)
	scheme := "http"
	serve := server.Serve
	if p.certificate.Load() != nil {
		server.TLSConfig = &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.certificate.Load(), nil },
		}
		scheme = "https"
		serve = func(l net.Listener) error { return server.ServeTLS(l, "", "") }
	}
	go func() {
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.onFailure(fmt.Errorf("serve %s: %w", address, err))
		}
	}()
	return scheme + "://" + listener.Addr().String(), nil
}

// useCertificate gives new connections the certificate that files names, if it names one.
func (p *ports) useCertificate(files runtime.TLS) error {
	certificate, err := readCertificate(files)
	if certificate != nil {
		p.certificate.Store(certificate)
	}
	return err
}

// readCertificate returns nil if files names no certificate.
func readCertificate(files runtime.TLS) (*tls.Certificate, error) {
	if !usesTLS(files) {
		return nil, nil
	}
	if files.Cert == "" || files.Key == "" {
		return nil, errors.New("TLS needs both a cert and a key")
	}
	certificate, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return nil, fmt.Errorf("load the TLS certificate: %w", err)
	}
	return &certificate, nil
}

func usesTLS(files runtime.TLS) bool { return files != runtime.TLS{} }

// flushTimeout is the least time that clients get to read their replies once the node has stopped.
const flushTimeout = 5 * time.Second

// close stops the servers. Their last responses may use what is left of the drain.
func (p *ports) close(drain context.Context) {
	ctx, cancel := grace.AtLeast(drain, flushTimeout)
	defer cancel()
	for _, server := range p.servers {
		if err := server.Shutdown(ctx); err != nil {
			_ = server.Close() // what is left is a client that does not read
		}
	}
}
