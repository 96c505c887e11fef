package bench

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"text/template"
	"time"

	"github.com/stretchr/testify/require"
)

// A program is a server that others wrote, and the way to run it on loopback.
type program struct {
	template string // of its configuration, under testdata
	config   string // the name of that file
	command  func(config string, port int) []string
}

var (
	nginx = &program{"nginx.tmpl", "nginx.conf", func(config string, _ int) []string {
		return []string{"nginx", "-e", "stderr", "-p", filepath.Dir(config), "-c", config}
	}}
	traefik = &program{"traefik.tmpl", "routes.yaml", func(config string, port int) []string {
		return []string{
			"traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false",
			fmt.Sprintf("--entryPoints.web.address=127.0.0.1:%d", port),
			"--entryPoints.web.transport.lifeCycle.graceTimeOut=1s",
			"--providers.file.filename=" + config, "--providers.file.watch=false",
		}
	}}
	express = &program{"express/config.tmpl", "express.json", func(config string, _ int) []string {
		return []string{"node", "testdata/express/server.js", config}
	}}
)

// A route is the paths under /Name/, with a quota of their own.
type route struct {
	Name string
	Rate int    // a second; nginx sets it apart from the rule
	Rule string // in the program's own language
}

// startBackend starts the API that the proxies guard. It works for as long as a request's ms parameter says.
func startBackend(t *testing.T) (addr string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ms, _ := strconv.Atoi(r.URL.Query().Get("ms"))
		time.Sleep(time.Duration(ms) * time.Millisecond)
		fmt.Fprint(w, "{}")
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

// untilStdinCloses runs its arguments, and stops them when its input ends. A test
// that panics or is killed runs no cleanup, but its end of the pipe still closes.
const untilStdinCloses = `exec 3<&0; (read -r _ <&3; kill $$) >/dev/null 2>&1 & exec "$@"`

// start runs p on a free port until the test ends, and returns its URL once it answers.
func (p *program) start(t *testing.T, backend string, routes []route) string {
	port, config := freePort(t), filepath.Join(t.TempDir(), p.config)
	var text strings.Builder
	require.NoError(t, template.Must(template.ParseFiles(filepath.Join("testdata", p.template))).Execute(&text, struct {
		Port    int
		Backend string
		Routes  []route
		Root    bool
	}{port, backend, routes, os.Geteuid() == 0}))
	require.NoError(t, os.WriteFile(config, []byte(text.String()), 0o600))

	url := fmt.Sprintf("http://127.0.0.1:%d", port)
	startServer(t, url+"/ready", p.command(config, port)...)
	return url
}

// startServer runs a command until the test ends, and returns once the URL answers.
func startServer(t *testing.T, ready string, args ...string) (pid int) {
	_, err := exec.LookPath(args[0])
	require.NoError(t, err, "make loopback installs it")
	cmd := exec.Command("sh", append([]string{"-c", untilStdinCloses, "sh"}, args...)...)
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	stdin, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = cmd.Wait() // being stopped counts as an error
	}()
	t.Cleanup(func() {
		stdin.Close()
		<-exited
		if t.Failed() && output.Len() > 0 {
			t.Logf("%s wrote:\n%s", args[0], &output)
		}
	})

	for timeout := time.After(2 * time.Minute); !answers(ready); {
		select {
		case <-exited:
			t.Fatalf("%s exited", args[0])
		case <-timeout:
			t.Fatalf("%s does not answer", args[0])
		case <-time.After(50 * time.Millisecond):
		}
	}
	return cmd.Process.Pid
}

func answers(url string) bool {
	resp, err := http.Get(url)
	if err != nil {
		return false
	}
	resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

func freePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	return listener.Addr().(*net.TCPAddr).Port
}
