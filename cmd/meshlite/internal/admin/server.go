package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/meshlite/meshlite/internal/connlimit"
	"github.com/meshlite/meshlite/runtime"
)

// Role says why a node is running.
type Role string

// The roles.
const (
	// Serving is "meshlite serve".
	Serving Role = "serving"
	// Background is a node that stops after its last client and its last task.
	Background Role = "background"
	// Momentary is a node that one command started for itself, with only what it needs.
	Momentary Role = "momentary"
)

// Info describes the process that runs a node.
type Info struct {
	Role    Role   `json:"role"`
	PID     int    `json:"pid"`
	Version string `json:"version"`
	// URL is where MCP clients connect, or "" if the node has no such port.
	URL string `json:"url,omitempty"`
	// Draining says that the node is about to stop.
	Draining bool `json:"draining,omitempty"`
}

// IsMomentary reports whether the node lasts only as long as the command that started it.
func (info Info) IsMomentary() bool { return info.Role == Momentary }

// A Server serves the operations on one node.
type Server struct {
	// SignIn, if it is set before Listen, makes the URLs that sign in to the dashboard.
	SignIn func() string
	// EncryptionKey, which must be set before Listen, is the one that the node's store was opened with.
	EncryptionKey string

	node *runtime.Node
	info Info

	accepting     context.Context // ends when Close begins
	stopAccepting context.CancelFunc
	running       context.Context // ends when Close gives up on the clients that remain
	abort         context.CancelFunc
	goroutines    sync.WaitGroup
	handingOver   atomic.Bool

	mu       sync.Mutex
	clients  int       // open connections
	used     bool      // whether there has ever been one
	lastSeen time.Time // when one last opened or closed
}

// NewServer returns a server that is not listening yet. It fills in info's PID.
func NewServer(node *runtime.Node, info Info) *Server {
	info.PID = os.Getpid()
	s := &Server{node: node, info: info, lastSeen: time.Now()}
	s.accepting, s.stopAccepting = context.WithCancel(context.Background())
	s.running, s.abort = context.WithCancel(context.Background())
	return s
}

// Listen serves on the socket of the node's data folder until Close.
func (s *Server) Listen(dataDir string) error {
	listener, err := listenWithinShare(dataDir)
	if err != nil {
		return fmt.Errorf("open the admin socket: %w", err)
	}
	context.AfterFunc(s.accepting, func() { _ = listener.Close() })
	s.goroutines.Go(func() { s.accept(listener) })
	// A node that a command started makes way for the next one if its folder is deleted.
	if s.info.Role != Serving {
		return nil
	}
	folder, err := os.OpenRoot(dataDir)
	if err != nil {
		return fmt.Errorf("open the data folder: %w", err)
	}
	s.goroutines.Go(func() { s.keepSocket(folder, listener) })
	return nil
}

// listenWithinShare opens the socket, with its share of the process's descriptors.
func listenWithinShare(dataDir string) (net.Listener, error) {
	listener, err := listen(dataDir)
	if err != nil {
		return nil, err
	}
	return connlimit.NewListener(listener, connlimit.ProcessShares().Admin, nil), nil
}

func (s *Server) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of file descriptors, most likely
			time.Sleep(50 * time.Millisecond)
		default:
			s.goroutines.Go(func() { s.serve(conn) })
		}
	}
}

// Client returns a client that reaches the server within this process.
func (s *Server) Client() *Client {
	return &Client{Info: s.info, dial: func(context.Context) (net.Conn, error) {
		clientEnd, serverEnd := net.Pipe()
		s.goroutines.Go(func() { s.serve(serverEnd) })
		return clientEnd, nil
	}}
}

// Idle returns how long the server has had no client, and whether it ever had one.
func (s *Server) Idle() (idle time.Duration, used bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.clients > 0 {
		return 0, true
	}
	return time.Since(s.lastSeen), s.used
}

// flushTimeout is how long clients get to read their last replies.
const flushTimeout = 5 * time.Second

// Close stops the server. Call it after the node has shut down, which ends its operations.
func (s *Server) Close() {
	s.stopAccepting()
	timer := time.AfterFunc(flushTimeout, s.abort)
	s.goroutines.Wait()
	timer.Stop()
	s.abort()
}

func (s *Server) addClients(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clients += change
	s.used = true
	s.lastSeen = time.Now()
}

// greetingTimeout bounds the wait for a client's request.
const greetingTimeout = 30 * time.Second

// serve serves the one request that a connection carries.
func (s *Server) serve(socket net.Conn) {
	s.addClients(+1)
	defer s.addClients(-1)
	defer socket.Close()
	stopWatching := context.AfterFunc(s.running, func() { _ = socket.Close() })
	defer stopWatching()

	conn := newFrameConn(socket)
	_ = conn.SetReadDeadline(time.Now().Add(greetingTimeout))
	request, err := conn.readFrame()
	if err != nil {
		return
	}
	if err := conn.SetReadDeadline(time.Time{}); err != nil {
		return
	}
	counted, _ := socket.(*connlimit.Conn) // nil for a client within this process
	counted.BeginRequest()
	if request.Name == bridgeName {
		s.serveBridge(conn, request.Body, counted.Crowded())
	} else {
		s.runOperation(conn, request)
	}
}
