package server

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

const (
	unreachableMessage = "The library is temporarily unreachable. Try again shortly."
	failedMessage      = "The library failed during this call. Nothing is wrong with the request; try again shortly."
)

// tool is one of the read-only tools over the library.
type tool struct {
	name, title, description string
	parameters               []parameter
	output                   *jsonschema.Schema
	run                      func(context.Context, library.View, arguments) (answer, error)
}

// answer is a tool's structured result. Its text says the same to a client that shows only text.
type answer interface{ text() string }

func tools() []tool { return []tool{searchTool(), pagesTool(), sectionTool(), tocTool()} }

func (t tool) describe() *mcp.Tool {
	input := &jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	for _, p := range t.parameters {
		name, schema, required := p.describe()
		input.Properties[name] = schema
		input.PropertyOrder = append(input.PropertyOrder, name)
		if required {
			input.Required = append(input.Required, name)
		}
	}
	return &mcp.Tool{
		Name: t.name, Title: t.title, Description: t.description, InputSchema: input, OutputSchema: t.output,
		Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true, IdempotentHint: true, DestructiveHint: new(false), OpenWorldHint: new(false)},
	}
}

func schemaOf[T answer]() *jsonschema.Schema {
	schema, err := jsonschema.For[T](nil)
	if err != nil {
		panic(err) // T is a type of this package
	}
	return schema
}

// argumentError is an error in a call's arguments. Its text tells the caller what is valid.
type argumentError string

func (m argumentError) Error() string { return string(m) }

func argumentErrorf(format string, args ...any) error {
	return argumentError(fmt.Sprintf(format, args...))
}

func (s *Server) handler(t tool) mcp.ToolHandler {
	return func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var result answer
		err := s.read(ctx, func(ctx context.Context, v library.View) error {
			args, err := parseArguments(request.Params.Arguments)
			if err == nil {
				result, err = t.run(ctx, v, args)
			}
			return err
		})
		_, isArgumentError := errors.AsType[argumentError](err)
		switch {
		case err == nil:
			return &mcp.CallToolResult{Content: textContent(result.text()), StructuredContent: result}, nil
		case isArgumentError:
			return &mcp.CallToolResult{Content: textContent(err.Error()), IsError: true}, nil
		case errors.Is(err, library.ErrUnreachable):
			return nil, methodNotFound(unreachableMessage)
		}
		s.logFailure(ctx, t.name, err)
		return &mcp.CallToolResult{Content: textContent(failedMessage), IsError: true}, nil
	}
}

// logFailure keeps the library's own error, which may name its file, for the operator.
func (s *Server) logFailure(ctx context.Context, during string, err error) {
	if ctx.Err() == nil { // a call that failed because its client hung up is not logged
		s.config.Log.Error("the library failed", "during", during, "error", err)
	}
}

func textContent(text string) []mcp.Content { return []mcp.Content{&mcp.TextContent{Text: text}} }

func (s *Server) checkToolName(request *mcp.CallToolRequest) error {
	var names []string
	for _, t := range s.tools {
		names = append(names, t.name)
	}
	if slices.Contains(names, request.Params.Name) {
		return nil
	}
	message := fmt.Sprintf("Unknown tool %.100q. The tools are: %s.", request.Params.Name, strings.Join(names, ", "))
	if isModern(request.Extra.Header) {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: message}
	}
	return methodNotFound(message)
}

// methodNotFound is a -32601 error that keeps its message. The SDK replaces the message of
// any error that errors.Is matches to its own -32601, so this type has only an As method.
type methodNotFound string

func (m methodNotFound) Error() string { return string(m) }

func (m methodNotFound) As(target any) bool {
	wire, ok := target.(**jsonrpc.Error)
	if ok {
		*wire = &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: string(m)}
	}
	return ok
}
