package arabic

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Match is the best place for a query in a text. Its zero value is no match.
type Match struct {
	Start, End int // byte range in the text
	Words      int // how many of the query's words the range holds
	length     int // the range's length in words
	repeats    int // how often the query's phrase, or its words, occur in the text
}

// Compare orders matches from the best: more of the query, closer together, more often.
func (m Match) Compare(other Match) int {
	return cmp.Or(other.Words-m.Words, m.length-other.length, other.repeats-m.repeats)
}

// Finder looks for the folded words of one query in texts.
type Finder struct {
	query   []string
	indexes map[string][]int // for each form that counts, the words of the query that it stands for
}

// NewFinder makes a Finder. With prefixed, a word is also found in the forms that
// WithPrefixes lists. In a phrase that applies only to the first word.
func NewFinder(query []string, prefixed bool) Finder {
	f := Finder{query, map[string][]int{}}
	for i, word := range query {
		forms := []string{word}
		if prefixed {
			forms = append(forms, WithPrefixes(word)...)
		}
		for _, form := range forms {
			f.indexes[form] = append(f.indexes[form], i)
		}
	}
	return f
}

// FindPhrase finds the first place where the folded words of query follow one another.
func FindPhrase(text string, query []string) Match { return NewFinder(query, false).Phrase(text) }

// FindWords finds the shortest stretch that holds every folded word of query
// that the text has, in any order.
func FindWords(text string, query []string) Match { return NewFinder(query, false).Words(text) }

// Phrase finds the first place where the query's words follow one another.
func (f Finder) Phrase(text string) Match {
	var match Match
	words := Words(text)
	for i := 0; len(f.query) > 0 && i+len(f.query) <= len(words); i++ {
		run := words[i : i+len(f.query)]
		restMatches := slices.EqualFunc(run[1:], f.query[1:], func(w Word, q string) bool { return w.Text == q })
		if !restMatches || !slices.Contains(f.indexes[run[0].Text], 0) {
			continue
		}
		if match.Words == 0 {
			match = Match{Start: run[0].Start, End: run[len(run)-1].End, Words: len(run), length: len(run)}
		}
		match.repeats++
	}
	return match
}

// Words finds the shortest stretch that holds every word of the query that the text
// has, in any order.
func (f Finder) Words(text string) Match {
	var best Match
	words := Words(text)
	lastSeen := slices.Repeat([]int{-1}, len(f.query))
	repeats := 0
	for i, word := range words {
		indexes := f.indexes[word.Text]
		if len(indexes) == 0 {
			continue
		}
		repeats++
		for _, q := range indexes {
			lastSeen[q] = i
		}
		first, found := i, 0
		for _, seen := range lastSeen {
			if seen >= 0 {
				first, found = min(first, seen), found+1
			}
		}
		here := Match{Start: words[first].Start, End: word.End, Words: found, length: i - first + 1}
		if here.Compare(best) < 0 {
			best = here
		}
	}
	best.repeats = repeats
	return best
}

// Excerpt returns a part of text around the match, of at most limit characters,
// cut between words. If the match is longer than limit, it returns the match's beginning.
func (m Match) Excerpt(text string, limit int) string {
	spare := max(0, limit-utf8.RuneCountInString(text[m.Start:m.End]))
	before := max(spare/2, spare-utf8.RuneCountInString(text[m.End:]))
	start := Advance(text, 0, utf8.RuneCountInString(text[:m.Start])-before)
	end := Advance(text, start, limit)
	if start > 0 {
		if space := strings.IndexFunc(text[start:m.Start], unicode.IsSpace); space >= 0 {
			start += space
		} else {
			start = m.Start
		}
	}
	if end < len(text) {
		if space := strings.LastIndexFunc(text[start:end], unicode.IsSpace); space > 0 {
			whole := start + space
			if m.End <= end {
				whole = max(whole, m.End)
			}
			end = whole
		}
	}
	return strings.TrimSpace(text[start:end])
}

// Shorten returns text if it has at most limit characters, and otherwise its first words and an ellipsis.
func Shorten(text string, limit int) string {
	if Advance(text, 0, limit) == len(text) {
		return text
	}
	return Match{}.Excerpt(text, limit-1) + "…"
}
