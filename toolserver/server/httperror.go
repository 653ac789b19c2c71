package server

import (
	"encoding/json"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// httpError is a JSON-RPC error and the HTTP status with which it is sent.
type httpError struct {
	status  int
	code    int64
	message string
	data    json.RawMessage
}

// write answers r, whose body is given so that the error can repeat its id.
func (e *httpError) write(w http.ResponseWriter, r *http.Request, body []byte) {
	id := readableID(body)
	if id == nil && !isModern(r.Header) { // the modern revision leaves an unknown id out
		id = json.RawMessage("null")
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(e.status)
	_ = json.NewEncoder(w).Encode(struct { // a failure means that the client has gone
		Version string          `json:"jsonrpc"`
		ID      json.RawMessage `json:"id,omitempty"`
		Error   jsonrpc.Error   `json:"error"`
	}{"2.0", id, jsonrpc.Error{Code: e.code, Message: e.message, Data: e.data}})
}

// readableID returns the message's id if it is a string or a number.
func readableID(body []byte) json.RawMessage {
	var members map[string]json.RawMessage
	_ = json.Unmarshal(body, &members) // a body that is not an object has no id
	if id := members["id"]; len(id) > 0 && strings.ContainsRune(`"-0123456789`, rune(id[0])) {
		return id
	}
	return nil
}

// plainErrorCatcher holds back an error that the SDK writes with http.Error, such as the
// one for a wrong Accept header, so that it can be sent as JSON-RPC. Clients parse an
// error's body as JSON, and would otherwise report a parse failure instead of the cause.
type plainErrorCatcher struct {
	http.ResponseWriter
	caught *httpError
}

func (c *plainErrorCatcher) WriteHeader(status int) {
	if status < http.StatusBadRequest || !strings.HasPrefix(c.Header().Get("Content-Type"), "text/plain") {
		c.ResponseWriter.WriteHeader(status)
		return
	}
	c.caught = &httpError{status: status, code: jsonrpc.CodeInvalidRequest}
	if status >= http.StatusInternalServerError {
		c.caught.code = jsonrpc.CodeInternalError
	}
}

func (c *plainErrorCatcher) Write(data []byte) (int, error) {
	if c.caught == nil {
		return c.ResponseWriter.Write(data)
	}
	c.caught.message += strings.TrimSpace(string(data))
	return len(data), nil
}

// Unwrap lets http.ResponseController flush a listen stream.
func (c *plainErrorCatcher) Unwrap() http.ResponseWriter { return c.ResponseWriter }
