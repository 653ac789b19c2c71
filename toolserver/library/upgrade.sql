-- Turns a library of format 1 into one of format 2. A new library is made in the same
-- two steps. It only adds to the schema, so it is quick and the stored books stay as they are.

-- The format in which a book was imported. It decides how the book's terms were folded.
ALTER TABLE books ADD COLUMN format INTEGER NOT NULL DEFAULT 1;
ALTER TABLE books ADD COLUMN editor TEXT NOT NULL DEFAULT '';
ALTER TABLE books ADD COLUMN publisher TEXT NOT NULL DEFAULT '';
ALTER TABLE books ADD COLUMN printing TEXT NOT NULL DEFAULT '';
ALTER TABLE books ADD COLUMN auto_numbered INTEGER NOT NULL DEFAULT 0;
CREATE INDEX books_by_format ON books (format);

-- The printed pages between which a page lies when printed is null. 0 is an unknown bound.
ALTER TABLE pages ADD COLUMN range_first INTEGER NOT NULL DEFAULT 0;
ALTER TABLE pages ADD COLUMN range_last INTEGER NOT NULL DEFAULT 0;

-- The byte of its first page's body at which a heading starts. Null for a book of format 1.
ALTER TABLE titles ADD COLUMN start INTEGER;
CREATE INDEX titles_by_page ON titles (book, first_page);

-- Ids that are never given out again, so that an old reference cannot lead to another book.
CREATE TABLE removed_books (id INTEGER PRIMARY KEY);

PRAGMA user_version = 2;
