package book

import (
	"cmp"
	"strings"
)

// card is Shamela's name for the first page of each volume, which describes the book and its edition.
type card struct {
	identity
	edition      Edition
	autoNumbered bool
}

// identity is the part of a card that all volumes of one book share.
type identity struct{ title, author string }

// parseCard reads a card's first title, the short name of the author beside it, and its "label: value" lines.
func parseCard(name, shortAuthor, lines string) card {
	labelled := fields{}
	for line := range strings.Lines(lines) {
		labelled.add(line)
	}
	if labelled[strings.TrimRight(name, ": ")] != "" { // the card starts with a label, not with the title
		name = ""
	}
	return card{
		identity: identity{
			title:  cmp.Or(name, labelled["الكتاب"]),
			author: cmp.Or(labelled["المؤلف"], strings.Trim(oneLine(shortAuthor), "()")),
		},
		edition:      labelled.edition(),
		autoNumbered: autoNumbered.MatchString(lines + shortAuthor),
	}
}
