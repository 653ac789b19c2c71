package library

import (
	"context"
	"encoding/json"
	"slices"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
)

// matches are the keys of the pages that match a query, in ascending order. Each list
// stops soon after MaxCounted, and prefixed is left empty if exact alone gets that far.
type matches struct {
	exact    []int64
	prefixed []int64 // the pages that match only with prefixes attached
}

func (m matches) count() int { return len(m.exact) + len(m.prefixed) }

func distinct(words []string) []string { return slices.Compact(slices.Sorted(slices.Values(words))) }

// matchWords finds the pages that have all the words of one of the spellings.
func (v View) matchWords(ctx context.Context, spellings [][]string, scope string) (m matches, err error) {
	var exact, prefixed []string
	for _, words := range spellings {
		exact = append(exact, wordsQuery(distinct(words)))
		prefixed = append(prefixed, prefixedWordsQuery(distinct(words)))
	}
	if m.exact, err = v.matchingPages(ctx, exact, scope); err != nil || len(m.exact) > MaxCounted {
		return m, err
	}
	return v.addPrefixed(ctx, m, prefixed, scope)
}

// matchPhrase finds the pages that have one of the spellings as a phrase, perhaps with a
// prefix on its first word.
func (v View) matchPhrase(ctx context.Context, spellings [][]string, scope string) (m matches, err error) {
	if len(spellings[0]) == 1 {
		return v.matchWords(ctx, spellings, scope)
	}
	var exact []string
	for _, words := range spellings {
		exact = append(exact, phraseQuery(words))
	}
	if m.exact, err = v.matchingPages(ctx, exact, scope); err != nil || len(m.exact) > MaxCounted {
		return m, err
	}
	// A page that has the phrase with a prefix also has the phrase without its first word.
	// Usually no further page has even that, and one query then saves two dozen.
	if words := spellings[0]; len(spellings) == 1 && len(words) > 2 {
		withRest, err := v.matchingPages(ctx, []string{phraseQuery(words[1:])}, scope)
		if err != nil || len(withRest) == len(m.exact) {
			return m, err
		}
	}
	var prefixed []string
	for _, words := range spellings {
		queries, err := v.prefixedPhraseQueries(ctx, words)
		if err != nil {
			return m, err
		}
		prefixed = append(prefixed, queries...)
	}
	return v.addPrefixed(ctx, m, prefixed, scope)
}

// prefixedPhraseQueries makes a query for each prefixed form of the phrase's first word that
// some page has before the second. Few of the two dozen forms occur, and looking for one
// pair is much cheaper than looking for the whole phrase.
func (v View) prefixedPhraseQueries(ctx context.Context, words []string) (queries []string, err error) {
	forms := arabic.WithPrefixes(words[0])
	if len(words) < 2 || len(forms) == 0 {
		return nil, nil
	}
	pairs := make([]string, len(forms))
	for i, form := range forms {
		pairs[i] = phraseQuery([]string{form, words[1]})
	}
	list, err := json.Marshal(pairs)
	if err != nil {
		return nil, err
	}
	occurring, err := v.queryIntegers(ctx, `SELECT pair.key FROM json_each(?) AS pair
		WHERE EXISTS (SELECT 1 FROM page_index WHERE page_index MATCH pair.value)`, string(list))
	for _, i := range occurring {
		queries = append(queries, phraseQuery(slices.Concat([]string{forms[i]}, words[1:])))
	}
	return queries, err
}

func (v View) addPrefixed(ctx context.Context, m matches, queries []string, scope string) (matches, error) {
	keys, err := v.matchingPages(ctx, queries, scope)
	m.prefixed = slices.DeleteFunc(keys, func(key int64) bool {
		_, isExact := slices.BinarySearch(m.exact, key)
		return isExact
	})
	return m, err
}

// matchingPages finds the pages that match any of the queries. It does not use FTS5's
// ranking, which would read every page that has any one of the terms.
func (v View) matchingPages(ctx context.Context, queries []string, scope string) ([]int64, error) {
	if len(queries) == 0 {
		return nil, nil
	}
	return v.queryIntegers(ctx, `SELECT rowid FROM page_index WHERE page_index MATCH ? ORDER BY rowid LIMIT ?`, anyInScope(queries, scope), MaxCounted+1)
}

// queryIntegers runs a query for one column of integers, and returns them sorted. It has SQLite
// return them in one row, because the driver can interrupt a query only until its first row.
func (v View) queryIntegers(ctx context.Context, query string, args ...any) (keys []int64, err error) {
	var list []byte
	err = v.tx.QueryRowContext(ctx, `WITH found(key) AS (`+query+`) SELECT json_group_array(key) FROM found`, args...).Scan(&list)
	if err == nil {
		err = json.Unmarshal(list, &keys)
	}
	slices.Sort(keys)
	return keys, err
}
