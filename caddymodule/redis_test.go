package caddymodule

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// go-redis has one logger for the whole process, and it cannot be read. So the test
// runs itself as a child, plays another plugin there, and reads the child's output.
func TestAnotherPluginKeepsTheLogOfGoRedis(t *testing.T) {
	const inChild, cause = "MCPGATE_TEST_OTHER_PLUGIN", "the other plugin cannot connect"
	if os.Getenv(inChild) == "" {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", "^"+t.Name()+"$")
		child.Env = append(os.Environ(), inChild+"=1")
		if output, err := child.CombinedOutput(); err != nil || !strings.Contains(string(output), cause) {
			t.Fatalf("want go-redis to log %q, got %q and %v", cause, output, err)
		}
		return
	}
	client := redis.NewClient(&redis.Options{
		MaxRetries: -1, DialerRetries: 1,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New(cause) },
	})
	defer client.Close()
	_ = client.Ping(t.Context())
}
