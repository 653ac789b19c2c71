// Package library keeps books in one SQLite file and searches them. A book is stored
// whole or not at all. Each View sees one state of the file, even while an import runs.
// A search stops counting at MaxCounted pages, so common words cost no more in a large library.
//
// Files of formats 1 and 2 are read as they are. The first change to a file of format 1
// upgrades its schema; its books keep their old pages and terms until they are imported again.
package library

import (
	"context"
	"crypto/rand"
	"database/sql"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	_ "modernc.org/sqlite" // the driver
)

// Scopes are the groups of books that a search can cover.
var Scopes = []string{
	"hadith-primary", "tafsir-canonical", "fiqh-hanafi", "fiqh-maliki", "fiqh-shafii", "fiqh-hanbali",
	"fiqh-comparative", "aqeedah", "hadith-sciences", "tafsir", "seerah", "lugha",
}

const (
	applicationID = 0x4D43504C // "MCPL"
	// formatVersion must rise when the schema, the index's terms or the folding of words changes.
	formatVersion = 2
)

var (
	//go:embed schema.sql
	schemaV1 string
	//go:embed upgrade.sql
	upgradeToV2 string
)

// Library is an open library. It is safe for concurrent use.
type Library struct {
	db       *sql.DB
	heldOpen *sql.Conn // a library in memory lasts as long as one connection to it
}

// Open opens an existing library for reading.
func Open(ctx context.Context, path string) (*Library, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	// The mode is rw because the first reader must roll back an import that was killed.
	// SQLite still opens a write-protected file in this mode.
	return open(ctx, path, "mode=rw&_pragma=query_only(1)&_pragma=busy_timeout(10000)", false)
}

// Create opens a library for importing, and makes it if there is none.
//
// It has a rollback journal, not a write-ahead log, so that the library is one file
// that can be copied or renamed over another under a running server. With cache_spill
// off, nothing is written before the commit, so readers wait only while a book is committed.
func Create(ctx context.Context, path string) (*Library, error) {
	if _, err := os.Stat(filepath.Dir(path)); err != nil { // SQLite would say only that it is unable to open the file
		return nil, fmt.Errorf("the folder of library %s: %w", path, err)
	}
	return open(ctx, path, writeOptions, true)
}

const writeOptions = "_txlock=immediate&_pragma=busy_timeout(60000)&_pragma=cache_spill(0)&_pragma=page_size(16384)"

// Edit opens an existing library for changes.
func Edit(ctx context.Context, path string) (*Library, error) {
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	return open(ctx, path, "mode=rw&"+writeOptions, false)
}

// InMemory makes an empty library that has no file.
func InMemory(ctx context.Context) (*Library, error) {
	l, err := open(ctx, "/"+rand.Text(), "vfs=memdb", true)
	if err != nil {
		return nil, err
	}
	if l.heldOpen, err = l.db.Conn(ctx); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

func open(ctx context.Context, path, options string, create bool) (*Library, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	address := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"), RawQuery: options}
	db, err := sql.Open("sqlite", address.String())
	if err != nil {
		return nil, err
	}
	connections := 4 * runtime.GOMAXPROCS(0)
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	l := &Library{db: db}
	if err := l.transact(ctx, func(tx *sql.Tx) error { return checkFormat(ctx, tx, create) }); err != nil {
		return nil, errors.Join(fmt.Errorf("library %s: %w", path, err), db.Close())
	}
	return l, nil
}

func checkFormat(ctx context.Context, tx *sql.Tx, create bool) error {
	var application, version, tables int
	err := tx.QueryRowContext(ctx, `SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_application_id, pragma_user_version`).Scan(&application, &version, &tables)
	switch {
	case err != nil:
		return err
	case create && tables == 0:
		_, err := tx.ExecContext(ctx, fmt.Sprintf("PRAGMA application_id = %d; %s %s", applicationID, schemaV1, upgradeToV2))
		return err
	case application != applicationID:
		return errors.New("the file is not a toolserver library")
	case version < 1 || version > formatVersion:
		return fmt.Errorf("the file has format version %d, and this toolserver reads versions 1 to %d: upgrade toolserver, or import the books into a new file", version, formatVersion)
	}
	return nil
}

// Close releases the file.
func (l *Library) Close() error {
	if l.heldOpen != nil {
		_ = l.heldOpen.Close() // it only goes back to the pool, which is closed next
	}
	return l.db.Close()
}

// View is the library as it is at one moment.
type View struct {
	tx      *sql.Tx
	version int // the file's format
}

// columns returns current, or inV1 for a file of format 1, which lacks those columns.
func (v View) columns(current, inV1 string) string {
	if v.version == 1 {
		return inV1
	}
	return current
}

// Read calls read with a view that lasts until it returns. Ending ctx stops a running query.
func (l *Library) Read(ctx context.Context, read func(View) error) error {
	return l.transact(ctx, func(tx *sql.Tx) error {
		// Another process may have upgraded the file since it was opened.
		v := View{tx: tx}
		if err := tx.QueryRowContext(ctx, `PRAGMA user_version`).Scan(&v.version); err != nil {
			return err
		}
		return read(v)
	})
}

// write runs change in one transaction with the upgrade of the file, so a change that
// fails leaves the file readable by the toolserver that wrote it.
func (l *Library) write(ctx context.Context, change func(*sql.Tx) error) error {
	return l.Read(ctx, func(v View) error {
		if v.version == 1 {
			if _, err := v.tx.ExecContext(ctx, upgradeToV2); err != nil {
				return err
			}
		}
		return change(v.tx)
	})
}

func (l *Library) transact(ctx context.Context, work func(*sql.Tx) error) error {
	conn, err := l.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// If it had ctx, database/sql would roll back in the background, and the process might exit first.
	tx, err := conn.BeginTx(context.WithoutCancel(ctx), nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// queryRows reads every row of a query into a T, whose fields are listed by columns.
func queryRows[T any](ctx context.Context, v View, columns func(*T) []any, query string, args ...any) ([]T, error) {
	rows, err := v.tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	all := []T{}
	for rows.Next() {
		var row T
		if err := rows.Scan(columns(&row)...); err != nil {
			return nil, err
		}
		all = append(all, row)
	}
	return all, rows.Err()
}

// A page's key is its book's id followed by its own, so a book is one range of keys.
const pageBits = 32

func pageKey(bookID, pageID int) int64 { return int64(bookID)<<pageBits + int64(pageID) }
