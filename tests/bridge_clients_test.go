package tests

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

// exerciseReport is what an official client saw when it used everything that needs translating.
type exerciseReport struct {
	Version, Echo, Answer, Progress, Waits string
	Tools                                  []string
	HeardOfChange                          bool
}

func exerciseWithTypeScript(t *testing.T, url string, era harness.Era) exerciseReport {
	mode := map[harness.Era]string{harness.Modern: "auto", harness.Legacy: "legacy"}[era]
	command := harness.Node(t, "exercise.mjs", url, mode)
	command.Timeout = harness.Patience
	return harness.Decode[exerciseReport](t, command.Run(t).WantSuccess(t).Stdout)
}

func exerciseWithGo(t *testing.T, url string, era harness.Era) (report exerciseReport) {
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	progress, changed := make(chan string, 1), make(chan struct{}, 100)
	client := mcp.NewClient(&mcp.Implementation{Name: "mcpgate-tests", Version: "1"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"name": "Ada"}}, nil
		},
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { progress <- r.Params.Message },
		ToolListChangedHandler:      func(context.Context, *mcp.ToolListChangedRequest) { changed <- struct{}{} },
	})
	session, err := client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: url}, &mcp.ClientSessionOptions{ProtocolVersion: string(era)})
	harness.Must(t, err)
	defer session.Close()
	call := func(name, text string) string {
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: map[string]string{"text": text}})
		harness.Must(t, err)
		return result.Content[0].(*mcp.TextContent).Text
	}

	report.Version = session.InitializeResult().ProtocolVersion
	for tool, err := range session.Tools(ctx, nil) {
		harness.Must(t, err)
		report.Tools = append(report.Tools, tool.Name)
	}
	report.Echo, report.Answer = call("echo", "hello"), call("ask", "who?")

	waiting, abort := context.WithCancel(ctx)
	defer abort()
	wait := &mcp.CallToolParams{Name: "wait", Arguments: map[string]string{"text": "working"}}
	wait.SetProgressToken("token")
	go func() { _, _ = session.CallTool(waiting, wait) }() // it ends by being cancelled
	select {
	case report.Progress = <-progress:
	case <-ctx.Done():
		t.Fatal("no progress came")
	}
	abort()
	harness.Eventually(t, "the server to see the cancellation", func() bool {
		report.Waits = call("waits", "")
		return !strings.HasSuffix(report.Waits, " 0 cancelled")
	})

	harness.Eventually(t, "the client to hear of a changed list", func() bool {
		call("add_tool", "")
		report.HeardOfChange = len(changed) > 0
		return report.HeardOfChange
	})
	return report
}

func TestOfficialClientsOfEitherEraUseServersOfEitherEra(t *testing.T) {
	t.Parallel()
	clients := map[string]func(*testing.T, string, harness.Era) exerciseReport{"Go": exerciseWithGo, "TypeScript": exerciseWithTypeScript}
	for name, exercise := range clients {
		for _, era := range harness.Eras {
			t.Run(name+" client "+string(era), func(t *testing.T) {
				t.Parallel()
				forEachFixture(t, harness.Eras, func(t *testing.T, options string) {
					got := exercise(t, startBridged(t, options).URL+"/mcp", era)
					isRight := got.Version == string(era) && got.Echo == "fixture:hello" && got.Answer == "who? accept Ada" &&
						got.Progress == "working" && got.Waits == "1 begun, 1 cancelled" && got.HeardOfChange
					if !isRight || !slices.Contains(got.Tools, "add_tool") || !slices.Contains(got.Tools, "waits") {
						t.Errorf("the client saw %+v", got)
					}
				})
			})
		}
	}
}
