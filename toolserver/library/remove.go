package library

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
)

// Remove deletes books and returns them as they were. If one of the ids is unknown it
// deletes none, and gives ErrNotFound. The other books keep their ids, and the removed
// ids are never used again.
func (l *Library) Remove(ctx context.Context, ids []int) ([]Book, error) {
	var removed []Book
	err := l.write(ctx, func(tx *sql.Tx) error {
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			b, err := View{tx, formatVersion}.Book(ctx, id)
			if err == nil {
				err = clearBook(ctx, tx, id)
			}
			if err == nil {
				_, err = tx.ExecContext(ctx, `DELETE FROM books WHERE id = :id; INSERT INTO removed_books VALUES (:id)`, sql.Named("id", id))
			}
			if err != nil {
				return fmt.Errorf("book %d: %w", id, err)
			}
			removed = append(removed, b)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return removed, nil
}
