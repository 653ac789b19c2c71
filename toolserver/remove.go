package toolserver

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strconv"

	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

func (c Command) removeBooks(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("remove", flag.ContinueOnError)
	path := libraryFlag(flags)
	operands, err := parseFlags(flags, args)
	switch {
	case err != nil:
		return err
	case *path == "":
		return usagef("remove needs --library FILE")
	case len(operands) == 0:
		return usagef("remove needs the id of a book; toolserver books lists them")
	}
	ids := make([]int, len(operands))
	for i, operand := range operands {
		if ids[i], err = strconv.Atoi(operand); err != nil || ids[i] < 1 {
			return usagef("%q is not the id of a book; toolserver books lists them", operand)
		}
	}
	lib, err := library.Edit(ctx, *path)
	if err != nil {
		return err
	}
	removed, err := lib.Remove(ctx, ids)
	if errors.Is(err, library.ErrNotFound) {
		err = fmt.Errorf("%w, so nothing was removed; toolserver books lists the ids", err)
	}
	for _, b := range removed {
		say(c.Stdout, "removed book %d: %s\n", b.ID, b.Title)
	}
	return errors.Join(err, lib.Close())
}
