package arabic

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const article = "ال"

// prefixes are what Arabic attaches to the front of a word, in this order: a
// conjunction (و ف), a preposition (ب ل ك) and the article.
var prefixes = func() (all []string) {
	for _, conjunction := range []string{"", "و", "ف"} {
		for _, rest := range []string{"", "ب", "ل", "ك", "ال", "بال", "لل", "كال"} {
			all = append(all, conjunction+rest)
		}
	}
	return all[1:]
}()

// takesPrefix is false for a single letter, a number and a word in another script.
func takesPrefix(word string) bool {
	first, size := utf8.DecodeRuneInString(word)
	_, c := fold(first)
	return c == arabicLetter && len(word) > size
}

// endsInPrepositionLam is true for ل, ول and فل. After these the article is written
// without its alif (للعلم), and disappears altogether before another ل (لله).
func endsInPrepositionLam(prefix string) bool {
	return prefix == "ل" || prefix == "ول" || prefix == "فل"
}

// WithPrefixes lists the forms of a folded word that have و ف ب ل ك or ال attached.
func WithPrefixes(word string) (forms []string) {
	if !takesPrefix(word) {
		return nil
	}
	rest, definite := strings.CutPrefix(word, article)
	for _, prefix := range prefixes {
		forms = append(forms, prefix+word)
		if definite && endsInPrepositionLam(prefix) && takesPrefix(rest) {
			forms = append(forms, prefix+"ل"+rest)
			if strings.HasPrefix(rest, "ل") {
				forms = append(forms, prefix+rest)
			}
		}
	}
	return forms
}

// AppendWithoutPrefixes is the reverse of WithPrefixes: it appends every word of which
// form could be a prefixed form. It knows no grammar, so كتاب gives تاب.
func AppendWithoutPrefixes(words []string, form string) []string {
	if first, _ := utf8.DecodeRuneInString(form); !slices.Contains([]rune{'و', 'ف', 'ب', 'ل', 'ك', 'ا'}, first) {
		return words
	}
	for _, prefix := range prefixes {
		rest, found := strings.CutPrefix(form, prefix)
		if !found || !takesPrefix(rest) {
			continue
		}
		words = append(words, rest)
		if afterLam, found := strings.CutPrefix(rest, "ل"); found && endsInPrepositionLam(prefix) {
			words = append(words, article+rest)
			if takesPrefix(afterLam) {
				words = append(words, article+afterLam)
			}
		}
	}
	return words
}
