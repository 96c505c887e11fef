package redisstore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// The real servers, if THROTTLE_REDIS_SERVER names a redis-server or
// valkey-server binary.
var realSingle, realCluster *realServer

func TestMain(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	code, err := runTests(m, os.Getenv("THROTTLE_REDIS_SERVER"))
	if err != nil {
		fmt.Fprintln(os.Stderr, "THROTTLE_REDIS_SERVER:", err)
	}
	os.Exit(code)
}

func runTests(m *testing.M, binary string) (int, error) {
	if binary == "" {
		return m.Run(), nil
	}
	dir, err := os.MkdirTemp("", "redisstore")
	if err != nil {
		return 1, err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	realSingle, realCluster = &realServer{binary: binary, dir: dir}, &realServer{binary: binary, dir: dir}
	defer realSingle.kill()
	defer realCluster.kill()
	if err := errors.Join(realSingle.create(1), realCluster.create(3)); err != nil {
		return 1, err
	}
	return m.Run(), nil
}

// realServer is one server process, or a cluster of them, on loopback ports.
type realServer struct {
	binary, dir string
	ports       []int
	processes   []*exec.Cmd
}

const busOffset = 10_000 // from a node's port to that of its cluster bus

// freePort returns a port that is free, as is its bus port. It starts below the
// range from which outgoing connections take theirs, so that a restart finds it free.
func freePort() (int, error) {
	var err error
	for range 100 {
		port := 11_000 + int(time.Now().UnixNano()%9973)
		if err = errors.Join(tryListen(port), tryListen(port+busOffset)); err == nil {
			return port, nil
		}
	}
	return 0, err
}

func tryListen(port int) error {
	l, err := net.Listen("tcp", address(port))
	if err != nil {
		return err
	}
	return l.Close()
}

func address(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func (s *realServer) create(nodes int) error {
	s.ports = make([]int, nodes)
	for i := range s.ports {
		var err error
		if s.ports[i], err = freePort(); err != nil {
			return err
		}
		if err := s.launch(s.ports[i]); err != nil {
			return err
		}
	}
	if nodes == 1 {
		return nil
	}
	const slots = 16384
	err := s.onEach(func(ctx context.Context, i int, c *redis.Client) error {
		return errors.Join(
			c.ClusterAddSlotsRange(ctx, i*slots/nodes, (i+1)*slots/nodes-1).Err(),
			c.ClusterMeet(ctx, "127.0.0.1", strconv.Itoa(s.ports[(i+1)%nodes])).Err())
	})
	return errors.Join(err, s.awaitCluster())
}

func (s *realServer) launch(port int) error {
	args := []string{"--bind", "127.0.0.1", "--port", strconv.Itoa(port), "--save", "", "--dir", s.dir}
	if len(s.ports) > 1 {
		args = append(args, "--cluster-enabled", "yes", "--cluster-config-file", fmt.Sprintf("nodes-%d.conf", port))
	}
	cmd := exec.Command(s.binary, args...)
	if err := cmd.Start(); err != nil {
		return err
	}
	s.processes = append(s.processes, cmd)
	return poll(func() error {
		conn, err := net.Dial("tcp", address(port))
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func (s *realServer) awaitCluster() error {
	return poll(func() error {
		return s.onEach(func(ctx context.Context, _ int, c *redis.Client) error {
			if info, err := c.ClusterInfo(ctx).Result(); !strings.Contains(info, "cluster_state:ok") {
				return errors.Join(errors.New("the cluster is not ready"), err)
			}
			return nil
		})
	})
}

func poll(try func() error) error {
	deadline := time.Now().Add(patience)
	for {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(20 * time.Millisecond)
	}
}

func (s *realServer) onEach(f func(context.Context, int, *redis.Client) error) error {
	var err error
	for i, port := range s.ports {
		c := redis.NewClient(&redis.Options{Addr: address(port)})
		err = errors.Join(err, f(context.Background(), i, c), c.Close())
	}
	return err
}

func (s *realServer) do(args ...any) error {
	return s.onEach(func(ctx context.Context, _ int, c *redis.Client) error { return c.Do(ctx, args...).Err() })
}

func (s *realServer) client() redis.UniversalClient {
	if len(s.ports) == 1 {
		return redis.NewClient(&redis.Options{Addr: address(s.ports[0])})
	}
	return redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{address(s.ports[0])}})
}

func (s *realServer) kill() {
	for _, cmd := range s.processes {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	s.processes = nil
}

func (s *realServer) restart() error {
	for _, port := range s.ports {
		if err := s.launch(port); err != nil {
			return err
		}
	}
	if len(s.ports) > 1 {
		return s.awaitCluster()
	}
	return nil
}

func (s *realServer) hang() error   { return s.do("CLIENT", "PAUSE", 60_000, "WRITE") }
func (s *realServer) resume() error { return s.do("CLIENT", "UNPAUSE") }
func (s *realServer) flush() error  { return errors.Join(s.do("FLUSHALL"), s.do("SCRIPT", "FLUSH")) }
