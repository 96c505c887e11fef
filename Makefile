MODULES := . examples/sdk internal/bench
GOLANGCI_LINT ?= golangci-lint
TESTFLAGS ?=

.PHONY: test vet lint browser scoreboard loopback scoreboard-page loopback-servers proxy-clients proxy-bench

# Every module's tests. Needs only Go.
test:
	@set -e; for module in $(MODULES); do (cd $$module && go test -timeout 30m $(TESTFLAGS) ./...); done

vet:
	@set -e; for module in $(MODULES); do (cd $$module && go vet ./... && go mod tidy -diff); done

# Needs golangci-lint 2.
lint: vet
	@set -e; for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run ./...); done

# Holds the transport to its targets over many seeds, behind the fakes and behind others' Go limiters.
scoreboard:
	go test -timeout 30m ./internal/scoreboard -run TestThrottleMeetsTheTargets -seeds 20
	cd internal/bench && go test -timeout 30m -run 'TestMiddlewares$$' -seeds 10

LOOPBACK_TEST = cd internal/bench && PATH="$(CURDIR)/.tools/bin:$$PATH" NODE_PATH="$(CURDIR)/.tools/express/node_modules" \
	go test -timeout 30m -loopback

# Holds it to its targets behind nginx, Traefik and express-rate-limit, in real time. The test starts
# and stops them. With TESTFLAGS=-short the jobs are small, and only a lost call fails.
loopback: loopback-servers
	$(LOOPBACK_TEST) -run TestLoopback $(TESTFLAGS)

# Opens the status page in Chromium.
browser:
	.ci/install chromium
	cd internal/bench && go test ./browser -browser "$(CURDIR)/.tools/bin/chromium"

# Plays everything with every client, and rewrites the tables and the chart of docs/scoreboard.md.
scoreboard-page: loopback-servers
	$(LOOPBACK_TEST) -run 'TestLoopback|TestMiddlewares$$|TestScoreboard|TestCrawl' -write $(TESTFLAGS)

loopback-servers:
	.ci/install nginx traefik express

COMMAND_TEST = cd internal/bench && PATH="$(CURDIR)/.tools/bin:$$PATH" go test -timeout 30m -command

# Drives the built command with curl and the Node SDKs of OpenAI, Anthropic, Stripe and GitHub, against fakes.
proxy-clients:
	.ci/install sdks curl
	$(COMMAND_TEST) -run TestClients -v $(TESTFLAGS)

# Measures it beside httputil.ReverseProxy and nginx, and with 10,000 waiting callers. Needs Linux.
# TESTFLAGS=-write rewrites the figures of docs/proxy.md. With -short the run is small, and only a lost call fails.
proxy-bench:
	.ci/install nginx
	$(COMMAND_TEST) -run TestCommand -v $(TESTFLAGS)
