package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// TestMain lets the test binary stand in for the command, and for a script that it runs.
func TestMain(m *testing.M) {
	if len(os.Args) < 2 || strings.HasPrefix(os.Args[1], "-test.") {
		os.Exit(m.Run())
	}
	if os.Args[1] == "script" {
		script(os.Args[2:])
		return
	}
	// The presets' hosts are real, and no test may reach them.
	a := app{base: &http.Transport{DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
		if !strings.HasPrefix(addr, "127.0.0.1:") {
			return nil, errors.New("tests stay on this machine")
		}
		return net.Dial(network, addr)
	}}}
	os.Exit(a.execute(a.command()))
}

// script fetches each URL, in which $NAME is a variable, and prints the replies.
func script(urls []string) {
	for _, url := range urls {
		_, _ = os.Stdout.WriteString(get(os.ExpandEnv(url)) + "\n")
	}
}

// get returns the status and the body, or the error.
func get(url string) string {
	resp, err := http.Get(url)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return resp.Status[:4] + string(body)
}

// output is what a process has written so far.
type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// await returns the pattern's last group, once it has been written.
func (o *output) await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	require.Eventually(t, func() bool { return re.MatchString(o.String()) }, time.Minute, 5*time.Millisecond, "want %s in:\n%s", pattern, o)
	return re.FindStringSubmatch(o.String())[re.NumSubexp()]
}

type process struct {
	*exec.Cmd
	stdout, stderr output
}

// start runs the command with no variables but env and the PATH.
func start(t *testing.T, env []string, args ...string) *process {
	return startProgram(t, env, os.Args[0], args...)
}

func startProgram(t *testing.T, env []string, program string, args ...string) *process {
	p := &process{Cmd: exec.CommandContext(t.Context(), program, args...)}
	p.Env = append([]string{"PATH=" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}, env...)
	p.Stdin, p.Stdout, p.Stderr, p.WaitDelay = strings.NewReader("input"), &p.stdout, &p.stderr, time.Second
	require.NoError(t, p.Start())
	t.Cleanup(func() { p.exitCode() })
	return p
}

func (p *process) exitCode() int {
	_ = p.Wait() // the code tells
	return p.ProcessState.ExitCode()
}

func writeConfig(t *testing.T, text string) (path string) {
	path = filepath.Join(t.TempDir(), "throttle.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
