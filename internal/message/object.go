package message

import (
	"bytes"
	"errors"
	"io"
	"math"
	"slices"
	"sync"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Object is a JSON object taken apart one level deep, so that a result can be
// edited while its order and its unknown members stay as they were.
type Object []Field

// Field is a member of an Object. Value is JSON.
type Field struct {
	Name  string
	Value []byte
}

var (
	errOtherKind = errors.New("not the expected kind of JSON value")
	errTooLong   = errors.New("too many elements")
)

// ParseObject takes an object apart. It rejects a repeated name, which
// clients would read in different ways.
func ParseObject(text []byte) (Object, error) {
	values, err := elements(text, '{', math.MaxInt)
	if err != nil {
		return nil, err
	}
	object := make(Object, 0, len(values)/2)
	seen := make(map[string]bool, len(values)/2)
	for pair := range slices.Chunk(values, 2) {
		name, _ := Text(pair[0])
		if seen[name] {
			return nil, jsontext.ErrDuplicateName
		}
		seen[name] = true
		object = append(object, Field{name, pair[1]})
	}
	return object, nil
}

// ParseArray returns the elements of a JSON array.
func ParseArray(text []byte) ([][]byte, error) { return parseArray(text, math.MaxInt) }

func parseArray(text []byte, most int) ([][]byte, error) { return elements(text, '[', most) }

// elements returns the values in an array, or the names and values in an object.
func elements(text []byte, opening jsontext.Kind, most int) ([][]byte, error) {
	values := make([][]byte, 0, 16)
	err := eachPart(text, opening, func(value []byte) error {
		if len(values) == most {
			return errTooLong
		}
		values = append(values, value)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}

// decoders saves making a decoder for each object, which takes longer than reading a small one.
var decoders = sync.Pool{New: func() any { return new(jsontext.Decoder) }}

var emptyInput = bytes.NewReader(nil)

// eachPart calls visit with each value in an array, or with each name and value
// in an object. The slices point into text.
func eachPart(text []byte, opening jsontext.Kind, visit func([]byte) error) error {
	text = bytes.TrimPrefix(text, byteOrderMark)
	decoder := decoders.Get().(*jsontext.Decoder)
	decoder.Reset(bytes.NewBuffer(text), lenient)
	defer func() {
		decoder.Reset(emptyInput, lenient) // or the pool would keep text alive
		decoders.Put(decoder)
	}()
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != opening {
		return errOtherKind
	}
	for kind := decoder.PeekKind(); kind != '}' && kind != ']'; kind = decoder.PeekKind() {
		value, err := decoder.ReadValue()
		if err != nil {
			return err
		}
		end := int(decoder.InputOffset())
		if err := visit(text[end-len(value) : end : end]); err != nil {
			return err
		}
	}
	if _, err := decoder.ReadToken(); err != nil {
		return err
	}
	if _, err := decoder.ReadToken(); !errors.Is(err, io.EOF) {
		return errTrailingData
	}
	return nil
}

// Text decodes a JSON string.
func Text(value []byte) (text string, ok bool) {
	if isUnescapedString(value) {
		return string(value[1 : len(value)-1]), true
	}
	decoded, err := jsontext.AppendUnquote(nil, value)
	return string(decoded), err == nil
}

// isUnescapedString reports whether value is a JSON string whose text is the bytes between its quotes.
func isUnescapedString(value []byte) bool {
	if len(value) < 2 || value[0] != '"' || value[len(value)-1] != '"' {
		return false
	}
	for _, b := range value[1 : len(value)-1] {
		if b < ' ' || b >= utf8.RuneSelf || b == '"' || b == '\\' {
			return false
		}
	}
	return true
}

// Get returns a member's value, or nil.
func (o Object) Get(name string) []byte {
	if i := o.index(name); i >= 0 {
		return o[i].Value
	}
	return nil
}

// Set replaces a member's value, or adds the member.
func (o *Object) Set(name string, value []byte) {
	if i := o.index(name); i >= 0 {
		(*o)[i].Value = value
	} else {
		*o = append(*o, Field{name, value})
	}
}

// Delete removes a member.
func (o *Object) Delete(name string) {
	*o = slices.DeleteFunc(*o, func(f Field) bool { return f.Name == name })
}

func (o Object) index(name string) int {
	return slices.IndexFunc(o, func(f Field) bool { return f.Name == name })
}

// JSON puts the object together again.
func (o Object) JSON() []byte {
	text := []byte{'{'}
	for i, field := range o {
		if i > 0 {
			text = append(text, ',')
		}
		text = append(append(appendString(text, field.Name), ':'), field.Value...)
	}
	return append(text, '}')
}

// ArrayJSON is the inverse of ParseArray.
func ArrayJSON(values [][]byte) []byte {
	return slices.Concat([]byte("["), bytes.Join(values, []byte(",")), []byte("]"))
}

// String returns text as a JSON string. Bytes that are no UTF-8 become U+FFFD.
func String(text string) []byte { return appendString(nil, text) }

func appendString(body []byte, text string) []byte {
	body, _ = jsontext.AppendQuote(body, text) // the only error is the replacement just described
	return body
}
