package harness

import (
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"
)

// StartConsole runs `caddy mcp-gate console` until the test ends, and returns the address that it prints.
func (c *Caddy) StartConsole(t testing.TB, flags ...string) string {
	t.Helper()
	relay := c.Command(append([]string{"mcp-gate", "console"}, flags...)...).Start(t)
	relay.WaitForLog(t, "until Ctrl-C")
	return regexp.MustCompile(`http://127\.0\.0\.1:\d+/\w+/`).FindString(relay.Logs())
}

// Steps are what a scenario can have its test do while the page is open, by name.
type Steps map[string]func(argument string)

// Browse opens the console at an address, runs a scenario of tests/node/console.mjs, and returns what that prints.
func Browse(t testing.TB, url, scenario string, steps Steps, args ...string) string {
	t.Helper()
	// A step may call t.Fatal, so it is handed to the test's own goroutine.
	asked, done, ended := make(chan func()), make(chan struct{}, 1), make(chan struct{})
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		argument, err := io.ReadAll(r.Body)
		step := steps[strings.TrimPrefix(r.URL.Path, "/")]
		if err != nil || step == nil {
			http.NotFound(w, r)
			return
		}
		select {
		case asked <- func() { step(string(argument)) }:
		case <-ended:
		}
		select {
		case <-done:
		case <-ended:
		}
	}))
	defer server.Close()
	defer close(ended)

	node := Node(t, "console.mjs", append([]string{scenario, Tool(t, "chromium"), url, server.URL}, args...)...).Start(t)
	for node.Running() {
		select {
		case step := <-asked:
			step()
			done <- struct{}{}
		case <-time.After(20 * time.Millisecond):
		}
	}
	if node.Wait(t) != 0 {
		t.Fatalf("the scenario %s failed:\n%s", scenario, node.Logs())
	}
	return node.Logs()
}
