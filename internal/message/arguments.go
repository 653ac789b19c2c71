package message

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/caddy-mcpgate/mcpgate/internal/refusal"
)

// Argument returns a watched argument of a tool call as sent. It is nil when
// absent or null, and is `arguments` itself when that is no object.
func (m *Message) Argument(name string) (value []byte, inObject bool, refused *refusal.Refusal) {
	if m.arguments.present() && !m.arguments.opens(m.Body, '{') && !m.arguments.opens(m.Body, 'n') {
		return m.arguments.of(m.Body), false, nil
	}
	found := m.watchedMember(name)
	if found.ambiguous {
		return nil, true, ambiguity(name)
	}
	if !found.present() || found.opens(m.Body, 'n') {
		return nil, true, nil
	}
	return found.of(m.Body), true, nil
}

func (m *Message) watchedMember(name string) member {
	if m.watchedFound == nil {
		return member{}
	}
	return m.watchedFound[slices.Index(m.watched, name)]
}

// Setting is a new value for a watched argument.
type Setting struct {
	Name  string
	Value int64
}

// WithArguments returns a copy of a tool call's body with the settings
// written in. Every other byte stays as it was.
func (m *Message) WithArguments(settings []Setting) []byte {
	type edit struct {
		span
		text []byte
	}
	var edits []edit
	var added []byte // each member with a comma before it
	for _, setting := range settings {
		number := strconv.AppendInt(nil, setting.Value, 10)
		if found := m.watchedMember(setting.Name); found.present() {
			edits = append(edits, edit{found.span, number})
		} else {
			added = append(append(appendString(append(added, ','), setting.Name), ':'), number...)
		}
	}
	if len(added) > 0 {
		last := span{m.arguments.end - 1, m.arguments.end - 1}
		switch {
		case !m.arguments.present():
			last = span{m.params.end - 1, m.params.end - 1}
			edits = append(edits, edit{last, slices.Concat([]byte(`,"arguments":{`), added[1:], []byte("}"))})
		case m.arguments.opens(m.Body, 'n'):
			edits = append(edits, edit{m.arguments, slices.Concat([]byte("{"), added[1:], []byte("}"))})
		case len(bytes.TrimSpace(m.Body[m.arguments.start+1:last.start])) == 0:
			edits = append(edits, edit{last, added[1:]})
		default:
			edits = append(edits, edit{last, added})
		}
	}
	slices.SortFunc(edits, func(a, b edit) int { return a.start - b.start })
	body, from := make([]byte, 0, len(m.Body)+len(added)+32), 0
	for _, e := range edits {
		body = append(append(body, m.Body[from:e.start]...), e.text...)
		from = e.end
	}
	return append(body, m.Body[from:]...)
}

// PositiveInteger reads a JSON number by its exact value (5, 5.0, 1e3), or a
// string of ASCII digits. Values past int64 come back as its maximum.
func PositiveInteger(value []byte) (n int64, ok bool) {
	if len(value) > 0 && value[0] == '"' {
		text, err := jsontext.AppendUnquote(nil, value)
		if err != nil {
			return 0, false
		}
		return scaled(text, 0)
	}
	// Floating point would round 5.0000000000000000001 to a whole number.
	mantissa, exponent := value, int64(0)
	if at := bytes.IndexAny(value, "eE"); at >= 0 {
		mantissa = value[:at]
		exponent, _ = strconv.ParseInt(string(value[at+1:]), 10, 32) // saturates
	}
	if whole, fraction, found := bytes.Cut(mantissa, []byte(".")); found {
		mantissa, exponent = slices.Concat(whole, fraction), exponent-int64(len(fraction))
	}
	return scaled(mantissa, exponent)
}

// scaled returns digits × 10^exponent if that is a whole number above zero.
func scaled(digits []byte, exponent int64) (int64, bool) {
	if len(bytes.TrimLeft(digits, "0123456789")) > 0 {
		return 0, false
	}
	significant := bytes.TrimRight(digits, "0")
	exponent += int64(len(digits) - len(significant))
	significant = bytes.TrimLeft(significant, "0")
	if len(significant) == 0 || exponent < 0 {
		return 0, false
	}
	if int64(len(significant))+exponent > 18 {
		return math.MaxInt64, true
	}
	n, err := strconv.ParseInt(string(significant), 10, 64)
	for range exponent {
		n *= 10
	}
	return n, err == nil
}
