// Package etcdtest runs real etcd clusters on the loopback interface, for tests and
// benchmarks. It needs the etcd program on PATH. No product code imports it.
package etcdtest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const patience = time.Minute

// A Cluster is a set of running members.
type Cluster []*Member

// A Member is one etcd process.
type Member struct {
	// Address is where clients connect, as host:port.
	Address string
	// Process is nil while the member is down.
	Process *os.Process

	args []string
	log  string
}

// Start runs a cluster with its files in dir, and returns when each member accepts
// connections. The flags are added to etcd's own; with --cert-file, clients must use TLS.
func Start(dir string, size int, flags ...string) (Cluster, error) {
	addresses, err := freeAddresses(2 * size)
	if err != nil {
		return nil, err
	}
	scheme := "http://"
	if strings.Contains(strings.Join(flags, " "), "--cert-file") {
		scheme = "https://"
	}
	peers := make([]string, size)
	for i := range peers {
		peers[i] = fmt.Sprintf("m%d=http://%s", i, addresses[size+i])
	}
	var c Cluster
	for i, peer := range peers {
		name, peerURL, _ := strings.Cut(peer, "=")
		clientURL := scheme + addresses[i]
		c = append(c, &Member{Address: addresses[i], log: filepath.Join(dir, name+".log"), args: append([]string{
			"--name", name, "--data-dir", filepath.Join(dir, name),
			"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
			"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL,
			"--initial-cluster", strings.Join(peers, ","),
		}, flags...)})
	}
	for _, m := range c {
		if err := m.Start(); err != nil {
			c.Stop()
			return nil, err
		}
	}
	return c, nil
}

// Addresses returns where clients connect.
func (c Cluster) Addresses() (addresses []string) {
	for _, m := range c {
		addresses = append(addresses, m.Address)
	}
	return addresses
}

// Stop kills every member.
func (c Cluster) Stop() {
	for _, m := range c {
		m.Kill()
	}
}

// Leader waits until a cluster without TLS has a leader, and returns it.
func (c Cluster) Leader() (*Member, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: c.Addresses(), Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	leads := func(m *Member) bool {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		status, err := client.Status(ctx, m.Address)
		return err == nil && status.Leader == status.Header.MemberId
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		for _, m := range c {
			if m.Process != nil && leads(m) {
				return m, nil
			}
		}
	}
	return nil, errors.New("etcd elected no leader")
}

// Start runs the member, with the data that it had, and returns when it accepts connections.
func (m *Member) Start() error {
	log, err := os.Create(m.log)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command("etcd", m.args...)
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	m.Process = cmd.Process
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", m.Address); err == nil {
			return conn.Close()
		}
	}
	m.Kill()
	said, _ := os.ReadFile(m.log)
	return fmt.Errorf("etcd did not start:\n%s", said)
}

// Kill ends the member as kill -9 does, and waits for that.
func (m *Member) Kill() {
	if m.Process != nil {
		_ = m.Process.Kill()
		_, _ = m.Process.Wait()
		m.Process = nil
	}
}

// freeAddresses is needed because members must know each other's ports before they start.
func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
