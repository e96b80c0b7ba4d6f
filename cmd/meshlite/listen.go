package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/runtime"
)

const defaultListen = "127.0.0.1:7700"

// routes is all that is served on "listen". The admin API never is.
func routes(node *runtime.Node) *http.ServeMux {
	mux, mcp := http.NewServeMux(), node.Handler()
	mux.Handle("/mcp", mcp)
	mux.Handle("/mcp/{$}", mcp)
	mux.Handle(runtime.OAuthMetadataPath, mcp)
	mux.Handle(runtime.OAuthMetadataPath+"/", mcp)
	return mux
}

// listen opens the node's HTTP ports, and returns the URL of its MCP endpoint, if any.
func (s *service) listen(cfg runtime.ConfigFile) (url string, err error) {
	if cfg.Listen == "" {
		return "", nil
	}
	if err := s.node.CheckListen(hostPort(cfg.Listen)); err != nil {
		return "", err
	}
	base, err := s.ports.open(hostPort(cfg.Listen), routes(s.node), s.log)
	return base + "/mcp", err
}

// hostPort takes a bare port to be on loopback.
func hostPort(address string) string {
	if _, err := strconv.ParseUint(address, 10, 16); err == nil {
		return "127.0.0.1:" + address
	}
	return address
}

// ports are HTTP servers that share a certificate, and stop together.
type ports struct {
	servers     []*http.Server
	certificate atomic.Pointer[tls.Certificate]

	// fail is told if a server stops by itself.
	fail func(error)
}

// open serves handler at an address, and returns its base URL.
func (p *ports) open(address string, handler http.Handler, log *slog.Logger) (string, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", fmt.Errorf("%w; choose another address with --listen, or in the configuration", err)
	}
	// There is no timeout on a whole request: the handlers set their own, and streams have none.
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	p.servers = append(p.servers, server)
	scheme, serve := "http", server.Serve
	if p.certificate.Load() != nil {
		server.TLSConfig = &tls.Config{
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.certificate.Load(), nil },
		}
		scheme, serve = "https", func(l net.Listener) error { return server.ServeTLS(l, "", "") }
	}
	go func() {
		if err := serve(listener); !errors.Is(err, http.ErrServerClosed) {
			p.fail(fmt.Errorf("serve %s: %w", address, err))
		}
	}()
	return scheme + "://" + listener.Addr().String(), nil
}

// loadCertificate reads the certificate that new connections get, if files names one.
func (p *ports) loadCertificate(files runtime.TLS) error {
	if files == (runtime.TLS{}) {
		return nil
	}
	if files.Cert == "" || files.Key == "" {
		return errors.New("TLS needs both a cert and a key")
	}
	certificate, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	if err != nil {
		return fmt.Errorf("load the TLS certificate: %w", err)
	}
	p.certificate.Store(&certificate)
	return nil
}

// lastWriteTime is how long clients get to read their replies once the node has stopped.
const lastWriteTime = 5 * time.Second

func (p *ports) close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastWriteTime)
	defer cancel()
	for _, server := range p.servers {
		if server.Shutdown(ctx) != nil {
			_ = server.Close() // what is left is a client that does not read
		}
	}
}
