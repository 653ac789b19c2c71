package translate

import (
	"context"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
	"github.com/caddy-mcpgate/mcpgate/internal/upstream/call"
)

// declared is what a legacy server is told that its client can do, if the operator offers it.
var declared = map[string]string{"elicitation": `{"form":{},"url":{}}`, "sampling": `{}`, "roots": `{"listChanged":true}`}

// sessionCapabilities declares all that is offered, whatever the first client can do,
// because the connection goes on to serve the caller's later clients too.
func (s *Server) sessionCapabilities(client call.Client) message.Object {
	var capabilities message.Object
	if !s.config.Shared {
		capabilities = withoutTasks(call.Without(client.Capabilities, "elicitation", "sampling", "roots"))
	}
	for _, name := range s.config.Offer {
		capabilities = call.Set(capabilities, name, []byte(declared[name]))
	}
	return capabilities
}

// requestCapabilities is what a modern server is told: what the client can do, less what is not offered.
func (s *Server) requestCapabilities(client call.Client) message.Object {
	capabilities := client.Capabilities
	for method, name := range call.CapabilityFor {
		if !s.offers(method) {
			capabilities = call.Without(capabilities, name)
		}
	}
	if !client.Modern {
		return withoutTasks(capabilities)
	}
	return capabilities
}

// withoutTasks takes out both eras' forms of tasks, which differ too much to be translated.
func withoutTasks(capabilities message.Object) message.Object {
	if extensions := call.Object(capabilities.Get("extensions")); extensions.Get(call.TasksExtension) != nil {
		capabilities = call.Set(capabilities, "extensions", call.Without(extensions, call.TasksExtension).JSON())
	}
	return call.Without(capabilities, "tasks")
}

// mayAsk reports whether the operator offers what a question needs, and the client has declared it.
func (s *Server) mayAsk(client call.Client, method string, params message.Object) bool {
	can := func(path ...string) bool { return call.Has(client.Capabilities, path...) }
	switch {
	case !s.offers(method) || !can(call.CapabilityFor[method]):
		return false
	case method == call.Elicit && call.Text(params, "mode") == "url":
		return can("elicitation", "url")
	case method == call.Elicit:
		return can("elicitation", "form") || !can("elicitation", "url") // an empty object means form
	case method == call.Sample && call.Has(params, "tools"):
		return can("sampling", "tools")
	}
	return true
}

// descriptionOf reads the result of initialize or of server/discover.
func descriptionOf(answer call.Answer) *call.Description {
	result := call.Object(answer.Result)
	description := &call.Description{Capabilities: call.Object(result.Get("capabilities")), Info: result.Get("serverInfo")}
	if description.Info == nil {
		description.Info = call.At(result, "_meta", call.MetaServerInfo)
	}
	description.Rest = call.WithoutMeta(call.Without(result,
		"capabilities", "serverInfo", "protocolVersion", "supportedVersions", "resultType", "ttlMs", "cacheScope"), call.MetaServerInfo)
	return description
}

func (c *conn) describe(ctx context.Context, r *call.Request) (*call.Description, error) {
	description := c.description
	if description == nil { // a modern HTTP server may describe itself differently to each caller
		answer, err := c.request(ctx, r.Aside(message.Discover, nil))
		if err != nil {
			return nil, err
		}
		if answer.Error != nil {
			return nil, rejected(message.Discover, answer)
		}
		description = descriptionOf(answer)
	}
	shown := *description
	if tasks := shown.Capabilities.Get("tasks"); c.modern != r.Client.Modern {
		shown.Capabilities = withoutTasks(shown.Capabilities)
	} else if tasks != nil && c.server.config.Shared {
		shown.Capabilities = call.Set(shown.Capabilities, "tasks", call.Without(call.Object(tasks), "list").JSON())
	}
	return &shown, nil
}
