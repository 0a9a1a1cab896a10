//go:build unix

package fleet_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"
)

var binary = flag.String("binary", "redis-server", "the server to start, such as valkey-server")

// A server is a process of the test's own, on loopback, that keeps nothing on disk.
type server struct {
	t          *testing.T
	addr, port string
	args       []string
	process    *exec.Cmd
	client     *redis.Client
}

var portsTried, firstPort = new(atomic.Int64), rand.Int64N(20_000)

// freePort never returns a port twice. Its range is below that of outgoing
// connections, which could otherwise take the port before the server does.
func freePort(t *testing.T) (port string) {
	until(t, "a port is free", func() bool {
		port = fmt.Sprint(10_000 + (firstPort+portsTried.Add(1))%20_000)
		l, err := net.Listen("tcp", "127.0.0.1:"+port)
		return err == nil && l.Close() == nil
	})
	return port
}

// newServer starts a server with these lines of configuration and arguments.
func newServer(t *testing.T, config string, args ...string) *server {
	if _, err := exec.LookPath(*binary); err != nil && os.Getenv("CI") == "true" {
		t.Fatal(err)
	} else if err != nil {
		t.Skipf("%s is not installed: scripts/databases start redis", *binary)
	}
	dir, port := t.TempDir(), freePort(t)
	file := filepath.Join(dir, "server.conf")
	must(t, os.WriteFile(file, []byte("bind 127.0.0.1\nport "+port+"\ndir "+dir+"\n"+config), 0o600))
	s := &server{t: t, addr: "127.0.0.1:" + port, port: port, args: append([]string{file}, args...)}
	s.client = redis.NewClient(&redis.Options{Addr: s.addr})
	t.Cleanup(func() { s.client.Close(); s.kill() })
	s.start()
	return s
}

const inMemory = "save \"\"\nrepl-diskless-sync-delay 0\n"

func (s *server) start() {
	s.process = exec.Command(*binary, s.args...)
	must(s.t, s.process.Start())
	until(s.t, "the server listens", func() bool {
		conn, err := net.Dial("tcp", s.addr)
		return err == nil && conn.Close() == nil
	})
}

func (s *server) kill() {
	_ = s.process.Process.Kill() // it may be dead already
	_ = s.process.Wait()
}

func (s *server) freeze() { must(s.t, s.process.Process.Signal(syscall.SIGSTOP)) }
func (s *server) thaw()   { must(s.t, s.process.Process.Signal(syscall.SIGCONT)) }

// await repeats a command until it succeeds, with want in its answer.
func (s *server) await(want string, command ...any) {
	s.t.Helper()
	until(s.t, "the server says "+want, func() bool {
		cmd := s.client.Do(context.Background(), command...)
		return cmd.Err() == nil && strings.Contains(cmd.String(), want)
	})
}

// newCluster returns a primary for each shard, and a replica of each in the same order.
func newCluster(t *testing.T, shards int) (primaries, replicas []*server) {
	var all []*server
	var firstBus string
	for i := range 2 * shards {
		bus := freePort(t)
		s := newServer(t, inMemory+"cluster-enabled yes\ncluster-node-timeout 2000\ncluster-require-full-coverage no\n"+
			"cluster-replica-validity-factor 0\nrepl-ping-replica-period 1\ncluster-port "+bus+"\n")
		if all = append(all, s); i == 0 {
			firstBus = bus
		}
		if i < shards {
			s.await("OK", "cluster", "set-config-epoch", i+1)
			s.await("OK", "cluster", "addslotsrange", i*16384/shards, (i+1)*16384/shards-1)
		}
		s.await("OK", "cluster", "meet", "127.0.0.1", all[0].port, firstBus)
	}
	for i, s := range all[shards:] {
		s.await("OK", "cluster", "replicate", all[i].client.Do(t.Context(), "cluster", "myid").Val())
		s.await("master_link_status:up", "info", "replication")
	}
	for _, s := range all {
		s.await("cluster_state:ok", "cluster", "info")
		until(t, "the node knows the replicas", func() bool { return strings.Count(s.client.ClusterNodes(t.Context()).Val(), "slave") == shards })
	}
	return all[:shards], all[shards:]
}

// newSentinel returns a sentinel that watches a primary named "main", and that primary.
func newSentinel(t *testing.T) (sentinel, primary *server) {
	primary = newServer(t, inMemory)
	newServer(t, inMemory+"replicaof 127.0.0.1 "+primary.port+"\n").await("master_link_status:up", "info", "replication")
	sentinel = newServer(t, "sentinel monitor main 127.0.0.1 "+primary.port+" 1\n"+
		"sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n", "--sentinel")
	sentinel.await("master-link-status:ok", "sentinel", "replicas", "main")
	return sentinel, primary
}
