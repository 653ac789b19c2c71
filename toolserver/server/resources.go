package server

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

const (
	bookURIPrefix = "shamela://book/"
	booksPerList  = 20
)

var bookTemplate = &mcp.ResourceTemplate{
	URITemplate: bookURIPrefix + "{book_id}",
	Name:        "book",
	Description: "A book's title, author, length and top-level contents. Its text is read with the tools.",
	MIMEType:    "text/plain",
}

func bookURI(id int) string { return bookURIPrefix + strconv.Itoa(id) }

// listBooks replaces the SDK's resources/list, whose cursors are not signed.
func (s *Server) listBooks(ctx context.Context, request *mcp.ListResourcesRequest) (mcp.Result, error) {
	afterID := 0
	if request.Params != nil && request.Params.Cursor != "" {
		var ok bool
		if afterID, ok = s.openCursor(request.Params.Cursor); !ok {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "This cursor was not issued here. List again without a cursor."}
		}
	}
	var books []library.Book
	err := s.read(ctx, func(ctx context.Context, v library.View) (err error) {
		books, err = v.Books(ctx, afterID, booksPerList+1)
		return err
	})
	result := &mcp.ListResourcesResult{Resources: []*mcp.Resource{}, Cacheable: cacheable}
	switch {
	case errors.Is(err, library.ErrUnreachable) && afterID == 0: // after a cursor, an empty page would look like the end of the list
		result.Cacheable = notCacheable
	case err != nil:
		return nil, s.resourceError(ctx, err)
	case len(books) > booksPerList:
		books = books[:booksPerList]
		result.NextCursor = s.cursor(books[booksPerList-1].ID)
	}
	for _, b := range books {
		result.Resources = append(result.Resources, &mcp.Resource{
			URI: bookURI(b.ID), Name: shorten(b.Title), MIMEType: bookTemplate.MIMEType,
			Description: fmt.Sprintf("%s; pages: %d; scopes: %s", bookLine(b), b.Pages, strings.Join(b.Scopes, ", ")),
		})
	}
	return result, nil
}

func (s *Server) readBook(ctx context.Context, request *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	uri := request.Params.URI
	id, err := strconv.Atoi(strings.TrimPrefix(uri, bookURIPrefix))
	if err != nil || uri != bookURI(id) { // a second spelling, such as 01, would evade a gate's rule on the URI
		return nil, mcp.ResourceNotFoundError(uri)
	}
	var toc answer
	err = s.read(ctx, func(ctx context.Context, v library.View) error {
		b, err := v.Book(ctx, id)
		if err == nil {
			toc, err = contents(ctx, v, tocRequest{book: b, parent: b.Root(), depth: 1})
		}
		return err
	})
	switch {
	case errors.Is(err, library.ErrNotFound):
		return nil, mcp.ResourceNotFoundError(uri)
	case err != nil:
		return nil, s.resourceError(ctx, err)
	}
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: toc.text()}}}, nil
}

func (s *Server) resourceError(ctx context.Context, err error) error {
	if errors.Is(err, library.ErrUnreachable) {
		return methodNotFound(unreachableMessage)
	}
	s.logFailure(ctx, "resources", err)
	return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: failedMessage}
}

// cursor names the last book listed, not a position, so an import between two pages repeats and skips nothing.
func (s *Server) cursor(afterID int) string {
	payload := "v1." + strconv.Itoa(afterID)
	mac := hmac.New(sha256.New, s.config.CursorSecret)
	mac.Write([]byte(payload))
	return payload + "." + base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

func (s *Server) openCursor(cursor string) (afterID int, ok bool) {
	_, err := fmt.Sscanf(cursor, "v1.%d.", &afterID)
	return afterID, err == nil && hmac.Equal([]byte(cursor), []byte(s.cursor(afterID)))
}
