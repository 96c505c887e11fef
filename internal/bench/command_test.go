package bench

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var command = flag.Bool("command", false, "build and drive the throttle command; make proxy-clients and make proxy-bench set this")

// build compiles a main package, named from the repository's root.
func build(t *testing.T, pkg string) (path string) {
	if !*command {
		t.Skip("run by make proxy-clients or make proxy-bench")
	}
	path = filepath.Join(t.TempDir(), "program")
	output, err := exec.Command("go", "build", "-C", "../..", "-o", path, pkg).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return path
}

func serveHandler(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

// commandConfig writes a file that turns the presets off, since their hosts are real.
func commandConfig(t *testing.T, format string, args ...any) (path string) {
	path = filepath.Join(t.TempDir(), "throttle.yaml")
	require.NoError(t, os.WriteFile(path, fmt.Appendf(nil, "presets: false\n"+format, args...), 0o600))
	return path
}

// runningProxy is "throttle proxy" in a process of its own.
type runningProxy struct {
	url, admin string
	pid        int
}

func startProxy(t *testing.T, program, config string) runningProxy {
	listen, admin := fmt.Sprint("127.0.0.1:", freePort(t)), fmt.Sprint("127.0.0.1:", freePort(t))
	pid := startServer(t, "http://"+admin+"/healthz", program, "proxy", "--config", config, "--listen", listen, "--admin", admin)
	return runningProxy{"http://" + listen, "http://" + admin, pid}
}

// commandPatience bounds what takes seconds on an idle machine.
const commandPatience = 5 * time.Minute
