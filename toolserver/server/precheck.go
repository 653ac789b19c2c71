package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const bodyTimeout = 30 * time.Second

// legacyMethods are the requests that a legacy client can make here.
var legacyMethods = []string{
	"initialize", "ping", "tools/list", "tools/call", "resources/list", "resources/templates/list", "resources/read",
}

// modernMethods are the requests that only a modern client can make.
var modernMethods = []string{"server/discover", "subscriptions/listen"}

var methodsWithParams = []string{"initialize", "tools/call", "resources/read", "subscriptions/listen"}

// sdkNotifications are the notifications that the SDK accepts. It answers any other with an error.
var sdkNotifications = []string{"notifications/initialized", "notifications/cancelled"}

const versionHeader = "Mcp-Protocol-Version"

// isModern reports whether a request is of revision 2026-07-28 or later. The SDK decides
// that in the same way, and also checks the header against the body.
func isModern(header http.Header) bool { return header.Get(versionHeader) >= "2026-07-28" }

// precheck handles the requests that the SDK would handle wrongly for this server. The SDK
// answers bad messages, unknown versions and unknown legacy methods in plain text,
// refuses unknown notifications and Last-Event-ID, and accepts legacy batches.
func precheck(sdk http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, problem := readBody(w, r)
		var request *jsonrpc.Request
		if problem == nil {
			request, problem = checkMessage(r.Header, body)
		}
		if problem != nil {
			problem.write(w, r, body)
			return
		}
		// A notification is never answered, even if it is unknown: https://www.jsonrpc.org/specification#notification
		if request != nil && !request.IsCall() && !slices.Contains(sdkNotifications, request.Method) {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		r = r.Clone(context.WithValue(r.Context(), httpContextKey{}, r.Context()))
		r.Body = io.NopCloser(bytes.NewReader(body))
		r.Header.Del("Last-Event-ID")
		catcher := &plainErrorCatcher{ResponseWriter: w}
		sdk.ServeHTTP(catcher, r)
		if catcher.caught != nil {
			catcher.caught.write(w, r, body)
		}
	})
}

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, *httpError) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return nil, &httpError{status: http.StatusMethodNotAllowed, code: jsonrpc.CodeInvalidRequest, message: "Only POST is served here: this server has no sessions."}
	}
	// net/http lifts the deadline once the body has been read. A test's recorder has no deadlines, so the error is ignored.
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, mcp.DefaultMaxRequestBodyBytes))
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, &httpError{status: http.StatusRequestEntityTooLarge, code: jsonrpc.CodeInvalidRequest, message: fmt.Sprintf("The body is over %d bytes.", tooLarge.Limit)}
	}
	if err != nil || !json.Valid(body) {
		return nil, &httpError{status: http.StatusBadRequest, code: jsonrpc.CodeParseError, message: "The body is not JSON."}
	}
	return body, nil
}

// checkMessage returns the request or notification in body, or nil if body is a response.
func checkMessage(header http.Header, body []byte) (*jsonrpc.Request, *httpError) {
	message, err := jsonrpc.DecodeMessage(body)
	response, isResponse := message.(*jsonrpc.Response)
	if err != nil || isResponse && response.Result == nil && response.Error == nil {
		return nil, invalidRequest("The body must be one JSON-RPC 2.0 message. Batches are not supported.")
	}
	if version := header.Get(versionHeader); version != "" && !slices.Contains(mcp.SupportedProtocolVersions(), version) {
		return nil, unsupportedVersion(version)
	}
	request, isRequest := message.(*jsonrpc.Request)
	if !isRequest {
		return nil, nil
	}
	isLegacyMethod := slices.Contains(legacyMethods, request.Method)
	needsID := isLegacyMethod || slices.Contains(modernMethods, request.Method)
	switch {
	case request.IsCall() && !isModern(header) && !isLegacyMethod:
		return nil, &httpError{status: http.StatusOK, code: jsonrpc.CodeMethodNotFound, message: fmt.Sprintf("Unknown method %.100q.", request.Method)}
	case request.IsCall() && strings.HasPrefix(request.Method, "notifications/"):
		return nil, invalidRequest("A notification must have no id.")
	case !request.IsCall() && needsID:
		return nil, invalidRequest("A request needs an id that is a string or a number.")
	case len(request.Params) == 0 && slices.Contains(methodsWithParams, request.Method):
		return nil, invalidRequest(request.Method + " needs params.")
	}
	return request, nil
}

func invalidRequest(message string) *httpError {
	return &httpError{status: http.StatusBadRequest, code: jsonrpc.CodeInvalidRequest, message: message}
}

// unsupportedVersion lists the versions that the server has, so that the client can retry with one.
func unsupportedVersion(version string) *httpError {
	data, _ := json.Marshal(mcp.UnsupportedProtocolVersionData{Supported: mcp.SupportedProtocolVersions(), Requested: version}) // only strings
	return &httpError{status: http.StatusBadRequest, code: mcp.CodeUnsupportedProtocolVersion, message: "Unsupported protocol version.", data: data}
}

type httpContextKey struct{}

// httpContext ends when the client hangs up. The SDK passes that on only for modern
// requests, but without a session no legacy client can come back for its answer either.
func httpContext(ctx context.Context) context.Context {
	if request, ok := ctx.Value(httpContextKey{}).(context.Context); ok {
		return request
	}
	return ctx
}
