// Package toolserver is the command line of the MCP server that ships with the
// gate: serve, import, books and remove. It knows nothing of keys, tiers or limits.
package toolserver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

// The exit codes.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitInterrupted = 130
)

var usage = `toolserver serves a library of classical Arabic books over MCP.

  toolserver serve  [--listen ` + defaultListen + `] [--library FILE]
      Serve MCP at /mcp. Without --library, a built-in sample is served.
      Replicas need the same ` + secretVariable + `.
  toolserver import --library FILE --scope S [--scope S]... PATH...
      Add or replace books: OpenITI mARkdown or Shamela HTML, as files or folders.
  toolserver books  --library FILE [--json]
      List the books.
  toolserver remove --library FILE ID...
      Remove the books with these ids. The other books keep theirs.
  toolserver --version

Scopes: ` + strings.Join(library.Scopes, ", ") + "\n"

// Command is one run of the program.
type Command struct {
	Version        string
	Stdout, Stderr io.Writer
}

// usageError is a mistake in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run does what args say, until that is done or ctx ends, and returns the exit code.
func (c Command) Run(ctx context.Context, args []string) int {
	err := c.dispatch(ctx, args)
	misuse, isMisuse := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case isMisuse && errors.Is(misuse.error, flag.ErrHelp):
		say(c.Stdout, "%s", usage)
		return 0
	case isMisuse:
		say(c.Stderr, "toolserver: %v\n\n%s", err, usage)
		return exitUsage
	case errors.Is(err, context.Canceled):
		say(c.Stderr, "toolserver: interrupted\n")
		return exitInterrupted
	}
	say(c.Stderr, "toolserver: %v\n", err)
	return exitFailed
}

func (c Command) dispatch(ctx context.Context, args []string) error {
	if len(args) == 0 {
		return usagef("a command is required")
	}
	switch args[0] {
	case "serve":
		return c.serve(ctx, args[1:])
	case "import":
		return c.importBooks(ctx, args[1:])
	case "books":
		return c.listBooks(ctx, args[1:])
	case "remove":
		return c.removeBooks(ctx, args[1:])
	case "--version", "-version", "version":
		say(c.Stdout, "toolserver %s\n", c.Version)
		return nil
	case "--help", "-help", "-h", "help":
		return usageError{flag.ErrHelp}
	}
	return usagef("unknown command %q", args[0])
}

// parseFlags reads flags wherever they stand before a "--", and returns the other arguments.
func parseFlags(flags *flag.FlagSet, args []string) (operands []string, err error) {
	flags.SetOutput(io.Discard)
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, usageError{err}
		}
		rest := flags.Args()
		if read := len(args) - len(rest); len(rest) == 0 || read > 0 && args[read-1] == "--" {
			return append(operands, rest...), nil
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
	return operands, nil
}

func parseOnlyFlags(flags *flag.FlagSet, args []string) error {
	operands, err := parseFlags(flags, args)
	if len(operands) > 0 {
		return usagef("unexpected argument %q; a library is named with --library", operands[0])
	}
	return err
}

// libraryFlag refuses an empty value, so that an unset variable does not serve the sample.
func libraryFlag(flags *flag.FlagSet) *string {
	var path string
	flags.Func("library", "", func(value string) error {
		if path = value; path == "" {
			return errors.New("it must name a file")
		}
		return nil
	})
	return &path
}

// say writes to the user. If that fails, there is nowhere left to report it.
func say(to io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(to, format, args...) }
