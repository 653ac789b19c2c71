package library

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

const (
	// MaxCounted is where a search stops counting pages, which bounds the cost of a common word.
	MaxCounted = 2000
	// maxRanked is how many of the counted pages are read to choose the best.
	maxRanked = 60
	// excerptLength is in characters.
	excerptLength = 1600
)

// Found is the outcome of a search.
type Found struct {
	Hits    []Hit // the best first
	Books   int   // in the scope
	Total   int   // matching pages, up to MaxCounted
	Capped  bool  // there are more than Total
	Relaxed bool  // the hits have the words, but not as a phrase
}

// Hit is a matching page.
type Hit struct {
	Book    Book
	Page    Page
	Excerpt string // verbatim
	InFoot  bool   // the excerpt is from the footnotes
	// Prefixed means that the page matches only if prefixes are attached to the query's words.
	Prefixed bool
	Chapter  []Title // the titles above the match, from the outermost

	match arabic.Match
}

// SearchText finds the words of query, of which there must be some, as a phrase in one of
// the Scopes. Only if no page has the phrase does it look for all the words on one page.
// Pages that match only with prefixes attached are ranked after the others.
func (v View) SearchText(ctx context.Context, query, scope string, limit int) (Found, error) {
	spellings := [][]string{arabic.Fold(query)}
	if old := arabic.FoldV1(query); !slices.Equal(old, spellings[0]) {
		var hasOldBooks bool
		err := v.tx.QueryRowContext(ctx, `SELECT `+v.columns(`EXISTS (SELECT 1 FROM books WHERE format = 1)`, `TRUE`)).Scan(&hasOldBooks)
		if err != nil {
			return Found{}, err
		}
		if hasOldBooks {
			spellings = append(spellings, old)
		}
	}
	return v.search(ctx, spellings, scope, limit)
}

// Search is SearchText for words that arabic.Fold has folded. In a book that NeedsImport,
// it misses the words that format 1 folded differently.
func (v View) Search(ctx context.Context, words []string, scope string, limit int) (Found, error) {
	return v.search(ctx, [][]string{words}, scope, limit)
}

// search looks up every spelling of a query in the index. The first is the current one.
func (v View) search(ctx context.Context, spellings [][]string, scope string, limit int) (found Found, err error) {
	if err := v.tx.QueryRowContext(ctx, `SELECT count(*) FROM scopes WHERE scope = ?`, scope).Scan(&found.Books); err != nil {
		return found, err
	}
	words, find := spellings[0], arabic.Finder.Phrase
	pages, err := v.matchPhrase(ctx, spellings, scope)
	if err == nil && pages.count() == 0 && len(words) > 1 {
		words, find = distinct(words), arabic.Finder.Words
		pages, err = v.matchWords(ctx, spellings, scope)
		found.Relaxed = pages.count() > 0
	}
	if err != nil {
		return found, err
	}
	found.Total, found.Capped = min(pages.count(), MaxCounted), pages.count() > MaxCounted
	for _, group := range []struct {
		keys     []int64
		prefixed bool
	}{{pages.exact, false}, {pages.prefixed, true}} {
		if len(group.keys) == 0 || len(found.Hits) == limit {
			continue
		}
		finder := arabic.NewFinder(words, group.prefixed)
		hits, err := v.bestHits(ctx, group.keys, limit-len(found.Hits), func(text string) arabic.Match { return find(finder, text) })
		if err != nil {
			return found, err
		}
		for _, hit := range hits {
			hit.Prefixed = group.prefixed
			found.Hits = append(found.Hits, hit)
		}
	}
	return found, nil
}

// bestHits reads up to maxRanked of the pages, and returns the best limit of those.
func (v View) bestHits(ctx context.Context, keys []int64, limit int, find func(string) arabic.Match) ([]Hit, error) {
	keys = spreadOverBooks(keys)[:min(len(keys), maxRanked)]
	list, err := json.Marshal(keys)
	if err != nil {
		return nil, err
	}
	// CROSS JOIN makes SQLite keep the order of the list.
	rows, err := v.readPages(ctx, len(keys), `json_each(?) AS wanted CROSS JOIN pages ON pages.key = wanted.value`, string(list))
	if err != nil {
		return nil, err
	}
	hits := make([]Hit, len(rows))
	for i, row := range rows {
		hits[i] = Hit{Book: Book{ID: row.bookID}, Page: row.page(), match: find(row.Body)}
		if inFoot := find(row.Foot); inFoot.Words > hits[i].match.Words {
			hits[i].match, hits[i].InFoot = inFoot, true
		}
	}
	slices.SortStableFunc(hits, func(a, b Hit) int { return cmp.Or(a.layer()-b.layer(), a.match.Compare(b.match)) })
	hits = hits[:min(len(hits), limit)]
	for i := range hits {
		hit := &hits[i]
		hit.Excerpt = hit.match.Excerpt([]string{hit.Page.Body, hit.Page.Foot}[hit.layer()], excerptLength)
		if hit.Book, err = v.Book(ctx, hit.Book.ID); err != nil {
			return nil, err
		}
		if hit.Chapter, err = v.chapterOfHit(ctx, hit); err != nil {
			return nil, err
		}
	}
	return hits, nil
}

// layer is 0 for the body and 1 for the footnotes, which ranks the author's words before the editor's.
func (h Hit) layer() int {
	if h.InFoot {
		return 1
	}
	return 0
}

// spreadOverBooks reorders ascending keys: each book's first page, then each one's second, and so on.
func spreadOverBooks(keys []int64) []int64 {
	var rounds [][]int64
	round := 0
	for i, key := range keys {
		if round++; i == 0 || key>>pageBits != keys[i-1]>>pageBits {
			round = 0
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], key)
	}
	return slices.Concat(rounds...)
}
