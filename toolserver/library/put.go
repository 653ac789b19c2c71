package library

import (
	"context"
	"database/sql"
	"errors"

	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
)

// Origin says where a book came from. A book replaces the one that has the same name, title
// and author, or the one from the same path that has its title or its author. The title alone
// is not enough: editions share it, and so do works that were cut from one printed volume.
type Origin struct{ Name, Path string }

// Put stores a book in the given Scopes. If it replaces a book, it takes over that book's id.
func (l *Library) Put(ctx context.Context, b *book.Book, from Origin, scopes []string) (id int, replaced bool, err error) {
	err = l.write(ctx, func(tx *sql.Tx) error {
		// Format 1 read some headers differently, so the title or author stored then may not
		// match. OpenITI's name for the file identifies such a book.
		err := tx.QueryRowContext(ctx, `SELECT id FROM books
			WHERE name = ?1 AND (title = ?3 AND author = ?4 OR format = 1 AND ?5) OR path = nullif(?2, '') AND (title = ?3 OR author = ?4)
			ORDER BY title = ?3 DESC, author = ?4 DESC, path = ?2 DESC`, from.Name, from.Path, b.Title, b.Author, book.IsOpenITIName(from.Name)).Scan(&id)
		switch {
		case err == nil:
			replaced, err = true, clearBook(ctx, tx, id)
		case errors.Is(err, sql.ErrNoRows):
			err = tx.QueryRowContext(ctx, `SELECT 1 + max(
				(SELECT coalesce(max(id), 0) FROM books), (SELECT coalesce(max(id), 0) FROM removed_books))`).Scan(&id)
		}
		if err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `INSERT OR REPLACE INTO books VALUES (?, ?, ?, ?, ?, nullif(?, 0), ?, ?, ?, ?, ?, ?, ?)`,
			id, from.Name, from.Path, b.Title, b.Author, b.Died, len(b.Pages), len(b.Headings),
			formatVersion, b.Edition.Editor, b.Edition.Publisher, b.Edition.Printing, b.AutoNumbered)
		if err != nil {
			return err
		}
		return fillBook(ctx, tx, id, b, scopes)
	})
	return id, replaced, err
}

func clearBook(ctx context.Context, tx *sql.Tx, id int) error {
	_, err := tx.ExecContext(ctx, `
		DELETE FROM page_index WHERE rowid IN (SELECT key FROM pages WHERE key > :first AND key < :next);
		DELETE FROM pages WHERE key > :first AND key < :next;
		DELETE FROM titles WHERE book = :book;
		DELETE FROM scopes WHERE book = :book`,
		sql.Named("first", pageKey(id, 0)), sql.Named("next", pageKey(id+1, 0)), sql.Named("book", id))
	return err
}

func fillBook(ctx context.Context, tx *sql.Tx, id int, b *book.Book, scopes []string) error {
	titles := outline(b)
	tables := []struct {
		insert string
		rows   int
		row    func(i int) []any
	}{
		{`INSERT OR IGNORE INTO scopes VALUES (?, ?)`, len(scopes), func(i int) []any {
			return []any{id, scopes[i]}
		}},
		{`INSERT INTO titles VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)`, len(titles), func(i int) []any {
			t := titles[i]
			return []any{id, t.ID, t.Parent, t.depth, t.lastDescendant, t.FirstPage, t.LastPage, t.Text, b.Headings[i].Offset}
		}},
		{`INSERT INTO pages VALUES (?, ?, nullif(?, 0), ?, ?, ?, ?)`, len(b.Pages), func(i int) []any {
			p := b.Pages[i]
			return []any{pageKey(id, i+1), p.Part, p.Printed, p.Body, p.Foot, p.Range.First, p.Range.Last}
		}},
		{`INSERT INTO page_index (rowid, terms) VALUES (?, ?)`, len(b.Pages), func(i int) []any {
			return []any{pageKey(id, i+1), pageTerms(b.Pages[i], scopes)}
		}},
	}
	for _, table := range tables {
		insert, err := tx.PrepareContext(ctx, table.insert) // closed with the transaction
		for i := 0; err == nil && i < table.rows; i++ {
			_, err = insert.ExecContext(ctx, table.row(i)...)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// outline makes a tree of a book's headings. A section runs to the page on which
// the next heading of its level or higher starts, or to the page before if that
// heading stands at the top of its page.
func outline(b *book.Book) []Title {
	titles := make([]Title, len(b.Headings))
	var open []int // the indexes of the sections that have not ended, from the outermost
	for i, heading := range b.Headings {
		for len(open) > 0 && b.Headings[open[len(open)-1]].Level >= heading.Level {
			ended := &titles[open[len(open)-1]]
			ended.LastPage, ended.lastDescendant = heading.Page, i
			if heading.AtTop {
				ended.LastPage--
			}
			open = open[:len(open)-1]
		}
		titles[i] = Title{
			ID: i + 1, Text: heading.Text, FirstPage: heading.Page, LastPage: len(b.Pages),
			depth: len(open) + 1, lastDescendant: len(titles),
		}
		if len(open) > 0 {
			titles[i].Parent = open[len(open)-1] + 1
		}
		open = append(open, i)
	}
	return titles
}
