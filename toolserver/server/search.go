package server

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/toolserver/arabic"
	"github.com/caddy-mcpgate/mcpgate/toolserver/library"
)

const maxQueryWords, maxQueryBytes = 64, 4096

var (
	searchQuery = textParameter{name: "query", description: fmt.Sprintf("Arabic words as the book would have them, at most %d. "+
		"Vowel marks, punctuation and the forms of hamza make no difference. There are no operators.", maxQueryWords)}
	searchScope = textParameter{name: "scope", choices: library.Scopes, description: "The group of books to search."}
	searchLimit = numberParameter{name: "limit", min: 1, max: 10, defaultValue: new(5), description: "How many passages to return."}
)

func searchTool() tool {
	return tool{
		name:  "search_library",
		title: "Search the library",
		description: "Start here. Searches classical Arabic books for an exact phrase and, only if no page has it, for pages with all its words. " +
			"Words are also found with و ف ب ل ك or ال attached, so leave those off; there is no other stemming. A few distinctive words work best. " +
			"Each passage has a citation to quote as it is. " +
			"To read a passage's section, give its bookId and titleId to shamela_get_book_section; chapterTitleIds names the larger chapters around it. " +
			"To read on from a passage, give its bookId and pageId to shamela_get_pages_range.",
		parameters: []parameter{searchQuery, searchScope, searchLimit},
		output:     schemaOf[searchAnswer](),
		run:        search,
	}
}

type searchAnswer struct {
	Passages        []passage `json:"passages"`
	RelaxedToTokens bool      `json:"relaxedToTokens" jsonschema:"The passages have all the words, but not as a phrase."`
	Scope           string    `json:"scope"`
	BooksSearched   int       `json:"booksSearched"`
	TotalMatches    int       `json:"totalMatches" jsonschema:"How many pages match."`
	TotalIsCapped   bool      `json:"totalIsCapped" jsonschema:"Counting stopped at totalMatches; more pages match."`
	Note            string    `json:"note"`
}

type passage struct {
	source
	AuthorDied       *int     `json:"authorDied" jsonschema:"The year (AH), or null if unknown."`
	BookID           int      `json:"bookId"`
	PageID           int      `json:"pageId" jsonschema:"For shamela_get_pages_range. Not the printed number."`
	Part             string   `json:"part" jsonschema:"The volume, or empty."`
	PrintedPage      *int     `json:"printedPage" jsonschema:"The number to cite, or null if the file does not make it certain."`
	Arabic           string   `json:"arabic" jsonschema:"The page's own words around the match."`
	InFootnote       bool     `json:"inFootnote" jsonschema:"These are the editor's words, not the author's."`
	PrintedPageRange *[2]int  `json:"printedPageRange" jsonschema:"If printedPage is null, the first and the last page on which the passage may stand, or null if that is unknown too."`
	TitleID          *int     `json:"titleId" jsonschema:"The innermost heading above the match, for shamela_get_book_section, or null if there is none."`
	ChapterPath      []string `json:"chapterPath" jsonschema:"The headings above the match, from the outermost."`
	ChapterTitleIDs  []int    `json:"chapterTitleIds" jsonschema:"The title_id of each heading in chapterPath."`
	WithPrefix       bool     `json:"withPrefix" jsonschema:"The page has a word of the query only with a prefix attached."`
	Citation         string   `json:"citation" jsonschema:"A reference to quote: book, author, edition, chapter, volume and page."`

	place string
}

func passageOf(hit library.Hit) passage {
	p := passage{
		source: sourceOf(hit.Book), AuthorDied: hit.Book.Died, BookID: hit.Book.ID,
		PageID: hit.Page.ID, Part: hit.Page.Part, PrintedPage: hit.Page.Printed, PrintedPageRange: hit.Page.PrintedRange,
		Arabic: hit.Excerpt, InFootnote: hit.InFoot, WithPrefix: hit.Prefixed,
		ChapterPath: titleTexts(hit.Chapter), ChapterTitleIDs: []int{}, place: describePlace(hit.Book, hit.Page),
	}
	for _, title := range hit.Chapter {
		p.TitleID, p.ChapterTitleIDs = &title.ID, append(p.ChapterTitleIDs, title.ID)
	}
	p.Citation = citation(hit.Book, hit.Page, p.ChapterPath, hit.InFoot)
	return p
}

func search(ctx context.Context, v library.View, args arguments) (answer, error) {
	scope := searchScope.read(args)
	if !slices.Contains(library.Scopes, scope) {
		return nil, argumentErrorf("scope is required and must be one of: %s", strings.Join(library.Scopes, ", "))
	}
	query := searchQuery.read(args)
	if !arabic.HasLetter(query) {
		return nil, argumentError("query is required and must have Arabic letters: the books are in Arabic, so translate or spell it in Arabic script")
	}
	if _, err := queryWords(query); err != nil {
		return nil, err
	}
	limit, err := searchLimit.read(args)
	if err != nil {
		return nil, err
	}
	found, err := v.SearchText(ctx, query, scope, limit)
	if err != nil {
		return nil, err
	}
	passages := make([]passage, len(found.Hits))
	for i, hit := range found.Hits {
		passages[i] = passageOf(hit)
	}
	passages = passages[:countThatFits(passages, budgetFor(limit, searchLimit))]
	found.Hits = found.Hits[:len(passages)]
	return searchAnswer{
		Passages: passages, RelaxedToTokens: found.Relaxed, Scope: scope, BooksSearched: found.Books,
		TotalMatches: found.Total, TotalIsCapped: found.Capped, Note: searchNote(found),
	}, nil
}

// queryWords folds a query, and refuses one that is too long.
func queryWords(query string) ([]string, error) {
	if len(query) > maxQueryBytes {
		return nil, argumentErrorf("query is too long: send at most %d words, in at most %d bytes", maxQueryWords, maxQueryBytes)
	}
	words := arabic.Fold(query)
	if len(words) > maxQueryWords {
		return nil, argumentErrorf("query has %d words: send at most %d, and choose the most distinctive", len(words), maxQueryWords)
	}
	return words, nil
}

func searchNote(found library.Found) string {
	switch {
	case found.Books == 0:
		return "This library has no books in this scope. Try another scope."
	case found.Total == 0:
		return "No page has these words. Try fewer words, another form of them, or another scope."
	}
	note := "Found as an exact phrase."
	if found.Relaxed {
		note = "No page has the exact phrase. These pages have all its words, so check that they say what you are looking for."
	}
	if slices.ContainsFunc(found.Hits, func(hit library.Hit) bool { return hit.Prefixed }) {
		note += " Passages that have a word only with a prefix attached come last."
	}
	switch {
	case found.Capped:
		note += fmt.Sprintf(" More than %d pages match, and these come from the first of them. Add words to narrow the search.", found.Total)
	case found.Total > len(found.Hits):
		note += fmt.Sprintf(" These are %d of %d matching pages. Add words to narrow the search.", len(found.Hits), found.Total)
	}
	return note
}

func (a searchAnswer) text() string {
	var text strings.Builder
	fmt.Fprintf(&text, "Scope %s; books searched: %d. %s", a.Scope, a.BooksSearched, a.Note)
	for i, p := range a.Passages {
		fmt.Fprintf(&text, "\n\n%d. %s\nbook_id %d, %s", i+1, p.Citation, p.BookID, p.place)
		if p.InFootnote {
			text.WriteString(", in the editor's footnotes")
		}
		if p.TitleID != nil {
			fmt.Fprintf(&text, ", title_id %d", *p.TitleID)
		}
		if len(p.ChapterTitleIDs) > 1 {
			fmt.Fprintf(&text, " (the headings from the outermost: %v)", p.ChapterTitleIDs)
		}
		text.WriteString("\n" + p.Arabic)
	}
	return text.String()
}
