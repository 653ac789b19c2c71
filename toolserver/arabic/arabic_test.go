package arabic

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func TestFold(t *testing.T) {
	for text, want := range map[string]string{
		"طَلَبُ العِلْمِ":                    "طلب العلم",
		"آ أ إ ٱ ى ئ ی ة ؤ ک ء":              "ا ا ا ا ي ي ي ه و ك ء",
		"كتـــاب \u200Fقل\u200Cم\u202C":      "كتاب قلم",
		"ه\u0670ذا له\u06E5 \u06D6 \u06DE و": "هذا له و",
		"سا\u0654ل":                                         "سال",
		`"قال": أ،ب* OR a_b @c`:                             "قال ا ب or a b c",
		"الاسم(١) علامة3 سنة (٢٤١) ۱۲":                      "الاسم علامه سنه 241 12",
		"النبيﷺ":                                            "النبي صلي الله عليه وسلم",
		"\uFE8D\uFEDF\uFECC\uFE7A\uFEE0\uFEE2 \uFEF7\uFEE5": "العلم لان",
	} {
		if got := strings.Join(Fold(text), " "); got != want {
			t.Errorf("Fold(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestSpellingsOfOneWordFoldAlike(t *testing.T) {
	for _, spellings := range []string{
		"مسؤول|مسئول", "امرئ|امرىء|امريء", "شيء|شئ|شىء", "رؤوس|رءوس|رؤس", "مسألة|مسئلة", "مائة|مئة", "داود|داوود",
		"سئل عن|سئل (¬1) عن|سئل (¬١٢٣) عن|سئل [2] عن|سئل «2» عن|سئل1 عن|سئلَ١ عن",
	} {
		all := strings.Split(spellings, "|")
		for _, other := range all[1:] {
			if !slices.Equal(Fold(other), Fold(all[0])) {
				t.Errorf("%q folds to %q, and %q to %q", other, Fold(other), all[0], Fold(all[0]))
			}
		}
	}
	if got := strings.Join(Fold("ج2 ص15 سنة241"), " "); got != "ج 2 ص 15 سنه 241" {
		t.Errorf("numbers that are not footnote marks gave %q", got)
	}
}

// The index is built with AppendWithoutPrefixes and pages are ranked with WithPrefixes, so the two must agree.
func TestRemovingPrefixesIsTheReverseOfAddingThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		word := rapid.StringMatching(`[وفبلكام]{1,5}`).Draw(t, "word")
		for _, form := range WithPrefixes(word) {
			if !slices.Contains(AppendWithoutPrefixes(nil, form), word) {
				t.Fatalf("%q gives %q, which does not lead back to it", word, form)
			}
		}
		for _, bare := range AppendWithoutPrefixes(nil, word) {
			if !slices.Contains(WithPrefixes(bare), word) {
				t.Fatalf("%q leads back to %q, which does not give it", word, bare)
			}
		}
	})
}

func TestHasLetter(t *testing.T) {
	for text, want := range map[string]bool{"": false, "hadith": false, "١٢٣ ؟،": false, "ـًَـ": false, "a ب": true} {
		if HasLetter(text) != want {
			t.Errorf("HasLetter(%q) is not %t", text, want)
		}
	}
}

func TestFindWordsTakesTheShortestStretch(t *testing.T) {
	const text = "قلم ثم ثم ثم ورق ثم حِبْرٌ قَلَمٌ ثم"
	if m := FindWords(text, []string{"قلم", "ورق", "حبر"}); text[m.Start:m.End] != "ورق ثم حِبْرٌ قَلَمٌ" {
		t.Errorf("got %q", text[m.Start:m.End])
	}
}

func TestExcerptIsVerbatimAndHoldsTheMatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		words := rapid.SliceOfN(rapid.SampledFrom([]string{"قَلَمٌ", "و", "الوَرَقُ،", "«حبر»", "كتاب.\nباب"}), 1, 200).Draw(t, "words")
		text := strings.Join(slices.Insert(words, rapid.IntRange(0, len(words)).Draw(t, "at"), "طَلَبُ العِلْمِ"), " ")
		limit := rapid.IntRange(15, 400).Draw(t, "limit")
		excerpt := FindPhrase(text, Fold("طلب العلم")).Excerpt(text, limit)
		length := utf8.RuneCountInString(excerpt)
		spaced := strings.NewReplacer("\n", " ")
		if !strings.Contains(text, excerpt) || !strings.Contains(spaced.Replace(" "+text+" "), spaced.Replace(" "+excerpt+" ")) {
			t.Fatalf("%q is not whole words of the text", excerpt)
		}
		if !strings.Contains(excerpt, "طَلَبُ العِلْمِ") || length > limit || length < min(limit, utf8.RuneCountInString(text))-20 {
			t.Fatalf("%q (%d characters) lacks the match or is not near the limit", excerpt, length)
		}
	})
}
