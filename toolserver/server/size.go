package server

import "encoding/json"

// itemBudget is how many bytes of an answer its pages, passages or titles may take. With what
// surrounds them, an answer stays under 150 KB, which a model's context can hold.
const itemBudget = 125_000

// budgetFor is the budget of a caller who asks for count items. A caller who asks for more
// than the parameter's default gets a budget that is larger in proportion.
func budgetFor(count int, p numberParameter) int {
	return max(itemBudget, itemBudget*count / *p.defaultValue)
}

// countThatFits returns how many of the first items fit in budget bytes. It is at least
// one if there are any, so that a caller who goes on from there always advances.
func countThatFits[T any](items []T, budget int) int {
	const label = 100 // the most by which an item's line in the text exceeds its JSON
	for i, item := range items {
		encoded, _ := json.Marshal(item) // the items hold only strings and numbers
		// An answer holds each item twice: in its structured content and in its text.
		budget -= 2*len(encoded) + label
		if budget < 0 {
			return max(i, 1)
		}
	}
	return len(items)
}
