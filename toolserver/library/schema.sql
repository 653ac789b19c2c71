-- Format 1. upgrade.sql adds the rest.
CREATE TABLE books (
	id     INTEGER PRIMARY KEY,
	name   TEXT NOT NULL, -- of the file or folder that it came from
	path   TEXT NOT NULL,
	title  TEXT NOT NULL,
	author TEXT NOT NULL,
	died   INTEGER,
	pages  INTEGER NOT NULL,
	titles INTEGER NOT NULL
);
CREATE INDEX books_by_name ON books (name);
CREATE INDEX books_by_path ON books (path);

CREATE TABLE scopes (
	book  INTEGER NOT NULL,
	scope TEXT NOT NULL,
	PRIMARY KEY (book, scope)
) WITHOUT ROWID;
CREATE INDEX scopes_by_name ON scopes (scope);

CREATE TABLE pages (
	key     INTEGER PRIMARY KEY, -- book << 32 | page
	part    TEXT NOT NULL,
	printed INTEGER,
	body    TEXT NOT NULL,
	foot    TEXT NOT NULL
);

-- Ids follow the text, so a title's descendants are the ids after it, up to last_descendant.
CREATE TABLE titles (
	book            INTEGER NOT NULL,
	id              INTEGER NOT NULL,
	parent          INTEGER NOT NULL,
	depth           INTEGER NOT NULL,
	last_descendant INTEGER NOT NULL,
	first_page      INTEGER NOT NULL,
	last_page       INTEGER NOT NULL,
	text            TEXT NOT NULL,
	PRIMARY KEY (book, id)
) WITHOUT ROWID;

-- Its rowid is a page's key. The terms are made in Go; the tokenizer only splits at spaces.
CREATE VIRTUAL TABLE page_index USING fts5 (
	terms, content = '', contentless_delete = 1, tokenize = "ascii tokenchars '_@-'"
);
-- Merging segments is much of an import's work, and a search must look into each of them. This is between the two.
INSERT INTO page_index (page_index, rank) VALUES ('automerge', 6), ('crisismerge', 40);
