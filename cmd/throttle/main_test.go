package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/throttle/throttle/providers"
)

// execute runs a subcommand that needs no process of its own.
func execute(args ...string) (code int, stdout, stderr string) {
	var a app
	var out, errs strings.Builder
	root := a.command()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&errs)
	return a.execute(root), out.String(), errs.String()
}

func TestCheckShowsHowAFileWasRead(t *testing.T) {
	code, out, _ := execute("check", "--config", writeConfig(t, "upstreams: {hub: {url: 'https://api.github.com', limits: 100/s}}"))
	assert.Zero(t, code)
	assert.Equal(t, "ok: listens on 127.0.0.1:8787\n/hub  https://api.github.com  github  100/s\n", out)
}

func TestMisuseIsExplained(t *testing.T) {
	bad := writeConfig(t, "presets: true\nlisen: 80")
	for want, args := range map[string][]string{
		"line 2: lisen: unknown key": {"check", "--config", bad},
		"want one file":              {"check"},
		"no such file":               {"check", bad + ".missing"},
		`no preset is named "githb"`: {"providers", "githb"},
		"unknown command":            {"prxy"},
		"throttle proxy --help":      {"proxy", "--listen", "nowhere"},
		"throttle run --help":        {"run", "--confg", bad},
		"no command to run":          {"run"},
	} {
		code, out, errs := execute(args...)
		assert.NotZero(t, code, want)
		assert.Empty(t, out)
		assert.Contains(t, errs, want)
	}
}

func TestEveryPresetIsListedAndPrintsASpecThatAFileTakes(t *testing.T) {
	_, list, _ := execute("providers")
	for _, preset := range providers.Presets() {
		assert.Contains(t, list, "\n"+preset.Name+" ")
		code, spec, _ := execute("providers", preset.Name)
		require.Zero(t, code)
		config := "upstreams:\n  a:\n    url: https://a.test\n    provider:" + strings.ReplaceAll("\n"+spec, "\n", "\n      ")
		code, out, errs := execute("check", writeConfig(t, config))
		assert.Zero(t, code, errs)
		assert.Contains(t, out, "https://a.test  "+preset.Name)
	}
}

func TestCheckWarnsOfALimitThatCountsTokensUnasked(t *testing.T) {
	for upstream, warns := range map[string]bool{
		"openai: {limits: 500/m}": true, "anthropic: {global_limits: 500/m}": true, "gemini: {limits: 500/m}": true,
		"openai: {limits: [500 rpm, 5 concurrent, tokens: 90k/m, unlimited keep 10%]}": false, "stripe: {limits: 500/m}": false,
	} {
		code, _, errs := execute("check", writeConfig(t, "upstreams: {"+upstream+"}"))
		assert.Zero(t, code, errs)
		assert.Equal(t, warns, strings.Contains(errs, "500/m counts tokens; for calls write '500/m per-call'"), upstream)
		assert.Equal(t, warns, errs != "", errs)
	}
}

func TestCheckWarnsOfAPresetThatItsURLDoesNotPick(t *testing.T) {
	for upstream, warns := range map[string]bool{
		"github: {url: 'https://git.test/api/v3'}":                    true,
		"github: {url: 'https://git.test/api/v3', provider: github}":  false,
		"github: {url: 'https://git.test/api/v3', provider: generic}": false,
		"github: {url: 'https://git.test/api/v3', provider: {}}":      false,
		"github: {url: 'https://api.github.com'}":                     false,
		"openai: {url: 'https://api.groq.com/openai/v1'}":             false,
		"git: {url: 'https://git.test/api/v3'}":                       false,
	} {
		code, _, errs := execute("check", writeConfig(t, "upstreams: {"+upstream+"}"))
		assert.Zero(t, code, errs)
		assert.Equal(t, warns, strings.Contains(errs, "add 'provider: github'"), upstream)
		assert.Equal(t, warns, errs != "", errs)
	}
}
