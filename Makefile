MODULES := . examples/sdk internal/bench
GOLANGCI_LINT ?= golangci-lint
TESTFLAGS ?=

.PHONY: test vet lint scoreboard

# Every module's tests. Needs only Go.
test:
	@set -e; for module in $(MODULES); do (cd $$module && go test -timeout 30m $(TESTFLAGS) ./...); done

vet:
	@set -e; for module in $(MODULES); do (cd $$module && go vet ./... && go mod tidy -diff); done

# Needs golangci-lint 2.
lint: vet
	@set -e; for module in $(MODULES); do (cd $$module && $(GOLANGCI_LINT) run ./...); done

# Holds the transport to the bars of every job, over 20 seeds.
scoreboard:
	go test -timeout 30m ./internal/scoreboard -run TestThrottleMeetsTheBars -seeds 20
