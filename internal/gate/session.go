package gate

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

const sessionHeader = "Mcp-Session-Id"

// sessionMark ends the upstream's id and starts the signature. The digit is the format's version.
const sessionMark = ".g1~"

// signedSession binds an upstream's session id to the caller. Any instance
// with the same secret can check it.
func (x *Exchange) signedSession(id string) string {
	s := x.subject()
	mac := hmac.New(sha256.New, x.gate.SessionSecret)
	fmt.Fprintf(mac, "%q %q %q %q %q", s.Gate, s.Account, s.Key, s.Addr, id)
	return id + sessionMark + base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

// checkSession takes the signature off the caller's own session id, and refuses any other.
func (x *Exchange) checkSession() *refusal.Refusal {
	if len(x.gate.SessionSecret) == 0 {
		return nil
	}
	values := x.request.Header[sessionHeader]
	if len(values) == 0 || len(values) == 1 && values[0] == "" {
		return nil
	}
	id := values[0][:max(0, strings.LastIndex(values[0], sessionMark))]
	if len(values) > 1 || !hmac.Equal([]byte(values[0]), []byte(x.signedSession(id))) {
		// 404 is what makes an MCP client start a new session.
		return refusal.New(refusal.UnknownSession, "This Mcp-Session-Id was not issued to you. Start a new session with initialize.")
	}
	x.request.Header.Set(sessionHeader, id)
	return nil
}

func (x *Exchange) signSession(header http.Header) {
	if len(x.gate.SessionSecret) == 0 {
		return
	}
	if id := header.Get(sessionHeader); id != "" {
		header.Set(sessionHeader, x.signedSession(id))
	}
}
