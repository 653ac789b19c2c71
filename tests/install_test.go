//go:build install

// The tests in this file each build Caddy again, as a user who installs the plugin
// does. That takes minutes, so `make test-install` runs them and `make test` does not.

package tests

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// buildTime allows for compiling Caddy from nothing on a busy machine.
const buildTime = 25 * time.Minute

func followReadme(t *testing.T, source string) string {
	t.Helper()
	harness.Tool(t, "curl")
	script := harness.Command{Path: harness.Path("scripts/follow-readme.sh"), Args: []string{source}, Env: freeRunAddresses(t).env(t), Timeout: buildTime}
	out := script.Run(t).WantSuccess(t).Stdout
	harness.WantContains(t, out, "A call with a new key passed")
	return out
}

func TestInstallFromAFreshClone(t *testing.T) {
	t.Parallel()
	if exec.Command(harness.Tool(t, "git"), "-C", harness.Path(), "rev-parse", "HEAD").Run() != nil {
		t.Skip("this copy of the source is no git repository")
	}
	harness.CaddyBinary(t)
	followReadme(t, "file://"+harness.Path())
}

// The archive's Caddy is the one built from xcaddy.json.
func TestInstallFromTheReleaseArchive(t *testing.T) {
	t.Parallel()
	harness.CaddyBinary(t)
	dist := t.TempDir()
	harness.Command{Path: "make", Args: []string{"dist", "DIST=" + dist, "VERSION=v9.8.7"}, Dir: harness.Path(), Timeout: buildTime}.Run(t).WantSuccess(t)
	archives, err := filepath.Glob(filepath.Join(dist, "*"))
	if err != nil || len(archives) != 1 {
		t.Fatalf("want one archive, got %v, %v", archives, err)
	}
	listing := harness.Command{Path: "tar", Args: []string{"-tzf", archives[0]}}.Run(t).WantSuccess(t).Stdout
	harness.WantContains(t, listing, "/bin/caddy\n", "/bin/toolserver\n", "/Caddyfile.example\n", "/README.md\n", "/docs/")

	out := followReadme(t, archives[0])
	if strings.Count(out, "v9.8.7") != 2 {
		t.Errorf("want the version from both binaries in:\n%s", out)
	}
	harness.WantContains(t, out, "mcpgate/v9.8.7 "+caddyVersion(t))
}

func caddyVersion(t *testing.T) string {
	list := harness.Command{Path: "go", Args: []string{"list", "-m", "-f", "{{.Version}}", "github.com/caddyserver/caddy/v2"}}
	return strings.TrimSpace(list.Run(t).WantSuccess(t).Stdout)
}

func TestInstallWithTheReadmesXcaddyCommand(t *testing.T) {
	t.Parallel()
	harness.CaddyBinary(t)
	binary := filepath.Join(t.TempDir(), "caddy")
	command := regexp.MustCompile(`(?m)^(.+\\\n)*.*xcaddy build (.+\\\n)*.+$`).FindString(harness.ReadFile(t, harness.Path("README.md")))
	harness.WantContains(t, command, caddyVersion(t))
	command = strings.Replace(command, "xcaddy build", "go run -trimpath github.com/caddyserver/xcaddy/cmd/xcaddy build", 1)
	harness.Command{Path: "sh", Args: []string{"-c", command + ` --output "$0"`, binary}, Dir: harness.Path(), Env: []string{"CGO_ENABLED=0"}, Timeout: buildTime}.
		Run(t).WantSuccess(t)

	gate := harness.StartCaddy(t, harness.Config{Binary: binary, Site: "mcp_gate\n" + harness.NewUpstream(t).Proxy()})
	wantQuota(t, gate.Send(t, anyCall).WantOK(t), 10, 9)
	wantQuota(t, gate.Send(t, anyCall.Key(gate.CreateKey(t, "--account", "acme").Secret)).WantOK(t), 60, 59)
}
