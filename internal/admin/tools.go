package admin

import (
	"context"
	"fmt"
	"net/http"

	"github.com/go-json-experiment/json/jsontext"
)

// ListTools answers with the tools that a gate's upstream offers, before any rule of the gate.
var ListTools = Route[ToolsQuery, UpstreamTools]{http.MethodPost, "tools"}

func init() { serve(ListTools, Backend.listTools) }

// ToolsQuery names a gate.
type ToolsQuery struct {
	Gate string `json:"gate"`
}

// UpstreamTools holds tool definitions as the upstream sent them.
type UpstreamTools struct {
	Tools []jsontext.Value `json:"tools"`
}

func (b Backend) listTools(ctx context.Context, query ToolsQuery) (answer UpstreamTools, err error) {
	gates, err := b.gatesNamed(query.Gate)
	if err != nil {
		return answer, err
	}
	if len(gates) > 1 {
		return answer, Invalid("name one gate: choose from %s", gateNames(gates))
	}
	definitions, err := gates[0].UpstreamTools(ctx)
	if err != nil {
		return answer, &Error{http.StatusBadGateway, fmt.Sprintf("cannot list the tools behind gate %s: %v", gates[0].Name, err)}
	}
	for _, definition := range definitions {
		answer.Tools = append(answer.Tools, definition)
	}
	return answer, nil
}
