// Package arabic folds text for searching and finds a query's words in it. Texts
// that differ only in vowel marks, in the seat of a hamza or in punctuation give
// the same words, and each word knows its place in the original, so that an
// excerpt is always verbatim.
package arabic

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// Word is a folded word and the byte range that it was read from. Its text holds
// only letters and digits.
type Word struct {
	Text       string
	Start, End int
}

// class is the kind of a character. A word is a run of characters of one class, so
// a number that is printed against a word does not become part of that word.
type class int

const (
	separator class = iota
	dropped
	arabicLetter
	otherLetter
	digit
)

const tatweel, smallWaw, smallYeh, hamzaAbove = '\u0640', '\u06E5', '\u06E6', '\u0654'

// fold returns the character that stands for r in a search. It leaves ئ alone,
// because how that is folded depends on the next letter: see respell.
func fold(r rune) (rune, class) {
	switch r {
	case ' ':
		return r, separator
	case 'آ', 'أ', 'إ', 'ٱ':
		return 'ا', arabicLetter
	case 'ى', 'ی':
		return 'ي', arabicLetter
	case 'ة':
		return 'ه', arabicLetter
	case 'ؤ':
		return 'و', arabicLetter
	case 'ک':
		return 'ك', arabicLetter
	case tatweel, smallWaw, smallYeh:
		return r, dropped
	}
	switch {
	case 'ء' <= r && r <= 'ي':
		return r, arabicLetter
	case unicode.In(r, unicode.Mn, unicode.Cf): // vowel, Qur'anic and direction marks
		return r, dropped
	case '0' <= r && r <= '9', '٠' <= r && r <= '٩', '۰' <= r && r <= '۹':
		return '0' + r&0xF, digit
	case !unicode.IsLetter(r):
		return r, separator
	case unicode.Is(unicode.Arabic, r):
		return r, arabicLetter
	}
	return unicode.ToLower(r), otherLetter
}

// The presentation forms: the shapes of letters, as text copied from a PDF has them, and ligatures.
const firstShape, lastShape = '\uFB50', '\uFEFC'

// spellOut gives the letters of a presentation form. One that stands for a phrase, as ﷺ does, starts a new word.
func spellOut(shape rune) string {
	letters := strings.TrimLeft(norm.NFKC.String(string(shape)), " ") // a lone vowel mark comes with a space
	if strings.Contains(letters, " ") {
		return " " + letters
	}
	return letters
}

// Words returns the folded words of text. A footnote's mark, such as (3), is not a
// word, so it does not break the phrase that it stands in.
func Words(text string) []Word { return split(text, respell, isNoteMark) }

// Fold returns the texts of Words(text).
func Fold(text string) []string { return texts(Words(text)) }

// FoldV1 folds text as it was folded for the index of a library of format 1. A query
// must be folded this way to find the books that were imported in that format.
func FoldV1(text string) []string {
	return texts(split(text, func(word []byte) string { return strings.ReplaceAll(string(word), "ئ", "ي") },
		func(before, number, after string) bool { return len(number) <= 2 && enclosed(before, after, "(", ")") }))
}

func texts(words []Word) []string {
	folded := make([]string, len(words))
	for i, word := range words {
		folded[i] = word.Text
	}
	return folded
}

// split folds each character of text, passes each word through spell, and leaves out
// the numbers for which skip is true.
func split(text string, spell func([]byte) string, skip func(before, number, after string) bool) []Word {
	words := make([]Word, 0, len(text)/8)
	var letters []byte
	current, start := separator, 0
	finish := func(end int) {
		if current != separator && (current != digit || !skip(text[:start], string(letters), text[end:])) {
			words = append(words, Word{spell(letters), start, end})
		}
	}
	add := func(i int, r rune) {
		if r == hamzaAbove && bytes.HasSuffix(letters, []byte("ي")) { // ئ in decomposed form
			letters = append(letters[:len(letters)-len("ي")], "ئ"...)
		}
		r, next := fold(r)
		if next == dropped {
			return
		}
		if next != current {
			finish(i)
			current, start, letters = next, i, letters[:0]
		}
		if next != separator {
			letters = utf8.AppendRune(letters, r)
		}
	}
	for i, r := range text {
		if r < firstShape || r > lastShape {
			add(i, r)
			continue
		}
		for _, r := range spellOut(r) {
			add(i, r)
		}
	}
	finish(len(text))
	return words
}

// hamzaSpellings maps the ways in which printers seat a hamza to one of them. By the
// time it is applied, ؤ has become و, ى has become ي and ة has become ه.
var hamzaSpellings = strings.NewReplacer(
	"ئو", "و", "ءو", "و", // مسئول and رءوس, like مسؤول and رؤوس
	"يء", "ي", // شيء and امرىء, like شئ and امرئ
	"مسئل", "مسال", // مسئلة, like مسألة
	"مائه", "ميه", "مائت", "ميت", // مائة, like مئة
	"ئ", "ي",
)

// respell gives one spelling to a word that editions spell in several ways.
func respell(letters []byte) string {
	word := string(letters)
	if strings.Contains(word, "ئ") || strings.Contains(word, "ء") {
		word = hamzaSpellings.Replace(word)
	}
	// A doubled و is often printed once, as in داود and رؤس. At the start of a word
	// the first of the two is the conjunction, so it stays.
	if i := strings.LastIndex(word, "وو"); i > 0 {
		word = word[:i] + word[i+len("و"):]
	}
	return word
}

// isNoteMark reports whether a number refers to a footnote: (3), [3], «3», (¬3), or a
// number set against the end of a word. Only ¬ proves that of a number of three
// digits, which is more often a year.
func isNoteMark(before, number, after string) bool {
	if strings.HasSuffix(before, "¬") {
		return true
	}
	return len(number) <= 2 && (endsWithWord(before) ||
		enclosed(before, after, "(", ")") || enclosed(before, after, "[", "]") || enclosed(before, after, "«", "»"))
}

func enclosed(before, after, opening, closing string) bool {
	return strings.HasSuffix(before, opening) && strings.HasPrefix(after, closing)
}

// endsWithWord reports whether text ends with at least two Arabic letters. One letter
// before a number is an abbreviation, as in ج2 and ص15, and the number belongs to the text.
func endsWithWord(text string) bool {
	for letters := 0; letters < 2; {
		r, size := utf8.DecodeLastRuneInString(text)
		switch _, c := fold(r); c {
		case arabicLetter:
			letters++
		case dropped:
		default:
			return false
		}
		text = text[:len(text)-size]
	}
	return true
}

// HasLetter reports whether text has an Arabic letter. Marks and digits do not count.
func HasLetter(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool {
		_, c := fold(r)
		return c == arabicLetter
	})
}

// Number returns the first number in text, in Western or Arabic digits, or 0 if
// there is none or it is too long to be a page or a year.
func Number(text string) int {
	const maxDigits = 6
	n, digits := 0, 0
	for _, r := range text {
		if r, c := fold(r); c == digit {
			n, digits = n*10+int(r-'0'), digits+1
		} else if digits > 0 {
			break
		}
	}
	if digits > maxDigits {
		return 0
	}
	return n
}

// Advance returns the byte offset that lies n characters after from, or len(text).
func Advance(text string, from, n int) int {
	for ; n > 0 && from < len(text); n-- {
		_, size := utf8.DecodeRuneInString(text[from:])
		from += size
	}
	return from
}
