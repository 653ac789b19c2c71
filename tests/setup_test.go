package tests

import (
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// runAddresses are the three places where `make run` listens.
type runAddresses struct{ gate, tools, admin string }

func freeRunAddresses(t *testing.T) runAddresses {
	return runAddresses{harness.FreeAddr(t), harness.FreeAddr(t), harness.FreeAddr(t)}
}

func (a runAddresses) env(t *testing.T) []string {
	home := t.TempDir()
	return []string{
		"MCPGATE_PORT=" + harness.At(a.gate).Port(), "MCPGATE_UPSTREAM=" + a.tools, "CADDY_ADMIN=" + a.admin,
		"XDG_DATA_HOME=" + home, "XDG_CONFIG_HOME=" + home,
	}
}

func (a runAddresses) wantClosed(t *testing.T) {
	t.Helper()
	for _, addr := range []string{a.gate, a.tools, a.admin} {
		if harness.Listening(addr) {
			t.Errorf("something still listens on %s", addr)
		}
	}
}

func (a runAddresses) script(t *testing.T) harness.Command {
	harness.CaddyBinary(t)
	harness.ToolserverBinary(t)
	return harness.Command{Path: harness.Path("scripts/run.sh"), Env: a.env(t)}
}

func TestRunStopsBothProcesses(t *testing.T) {
	t.Parallel()
	killChild := func(name string) func(*testing.T, *harness.Process) {
		return func(t *testing.T, run *harness.Process) {
			out := harness.Command{Path: harness.Tool(t, "pgrep"), Args: []string{"-P", strconv.Itoa(run.Pid()), "-x", name}}.Run(t)
			pid, err := strconv.Atoi(strings.TrimSpace(out.Stdout))
			harness.Must(t, err)
			harness.Must(t, syscall.Kill(pid, syscall.SIGKILL))
		}
	}
	for name, c := range map[string]struct {
		event    func(*testing.T, *harness.Process)
		exitCode int
	}{
		"Ctrl-C":               {func(t *testing.T, run *harness.Process) { harness.Must(t, syscall.Kill(-run.Pid(), syscall.SIGINT)) }, 0},
		"SIGTERM":              {func(t *testing.T, run *harness.Process) { run.Signal(t, syscall.SIGTERM) }, 0},
		"Caddy dies":           {killChild("caddy"), 1},
		"the tool server dies": {killChild("toolserver"), 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addresses := freeRunAddresses(t)
			run := addresses.script(t).Start(t)
			run.WaitForLog(t, "mcpgate is ready")
			wantQuota(t, harness.At(addresses.gate).Send(t, harness.Modern.Request("tools/list", "")).WantOK(t), 60, 59)

			c.event(t, run)
			if code := run.Wait(t); code != c.exitCode {
				t.Errorf("exit code %d, want %d", code, c.exitCode)
			}
			addresses.wantClosed(t)
		})
	}
}

func TestRunNamesAPortThatIsTaken(t *testing.T) {
	t.Parallel()
	addresses := freeRunAddresses(t)
	for variable, addr := range map[string]string{"MCPGATE_PORT": addresses.gate, "MCPGATE_UPSTREAM": addresses.tools, "CADDY_ADMIN": addresses.admin} {
		squatter, err := net.Listen("tcp", addr)
		harness.Must(t, err)
		addresses.script(t).Run(t).WantFailure(t, addr, "in use", variable)
		squatter.Close()
		addresses.wantClosed(t)
	}
}
