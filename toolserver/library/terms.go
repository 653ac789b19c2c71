package library

import (
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
	"github.com/caddy-mcpgate/mcpgate/toolserver/book"
)

// The index holds four kinds of term for a page:
//
//	word         each of its words, once
//	first_second each pair of neighbouring words, in the order of the text
//	-word        each word that the page has only with a prefix attached (since format 2)
//	@scope       each scope of its book
//
// A phrase is looked up by its pairs, which are much rarer than its words. Looked up by
// its words, a phrase of common words that occurs nowhere would make SQLite compare
// positions on nearly every page.
//
// Folded words hold only letters and digits, so no text can be mistaken for another
// kind of term or for FTS5 syntax.

func pageTerms(page book.Page, scopes []string) string {
	var terms strings.Builder
	terms.Grow(4 * (len(page.Body) + len(page.Foot)))
	seen := make(map[string]bool, len(page.Body)/8)
	writeOnce := func(kind, word string) bool {
		if seen[word] {
			return false
		}
		seen[word] = true
		terms.WriteString(kind)
		terms.WriteString(word)
		terms.WriteByte(' ')
		return true
	}
	var unprefixed []string
	for _, text := range []string{page.Body, page.Foot} {
		words := arabic.Fold(text)
		writePairs(&terms, words)
		// These words stand between the body's pairs and the footnotes', so no phrase runs from one into the other.
		for _, word := range words {
			if writeOnce("", word) {
				unprefixed = arabic.AppendWithoutPrefixes(unprefixed, word)
			}
		}
	}
	for _, word := range unprefixed {
		writeOnce("-", word)
	}
	for _, scope := range scopes {
		terms.WriteString("@" + scope + " ")
	}
	return terms.String()
}

func writePairs(terms *strings.Builder, words []string) {
	for i := 1; i < len(words); i++ {
		terms.WriteString(words[i-1])
		terms.WriteByte('_')
		terms.WriteString(words[i])
		terms.WriteByte(' ')
	}
}

// The functions below make FTS5 queries: https://www.sqlite.org/fts5.html#full_text_query_syntax

func phraseQuery(words []string) string {
	if len(words) == 1 {
		return wordsQuery(words)
	}
	var pairs strings.Builder
	writePairs(&pairs, words)
	return `"` + pairs.String() + `"`
}

// wordsQuery matches the pages that have every word as it is.
func wordsQuery(words []string) string { return `"` + strings.Join(words, `" AND "`) + `"` }

// prefixedWordsQuery matches the pages that have every word, as it is or with a prefix.
func prefixedWordsQuery(words []string) string {
	each := make([]string, len(words))
	for i, word := range words {
		each[i] = `("` + word + `" OR "-` + word + `")`
	}
	return strings.Join(each, " AND ")
}

func anyInScope(queries []string, scope string) string {
	return `((` + strings.Join(queries, `) OR (`) + `)) AND "@` + scope + `"`
}
