package call

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/caddy-mcpgate/mcpgate/internal/message"
)

// Object takes a JSON object apart. Any other value gives an empty object.
func Object(text []byte) message.Object {
	if len(text) == 0 {
		return nil
	}
	object, _ := message.ParseObject(text)
	return object
}

// Text returns the member of o that is a string, or "".
func Text(o message.Object, name string) string {
	text, _ := message.Text(o.Get(name))
	return text
}

// At returns the value that a path of member names leads to, or nil.
func At(o message.Object, path ...string) []byte {
	value := o.Get(path[0])
	for _, name := range path[1:] {
		value = Object(value).Get(name)
	}
	return value
}

// Has reports whether a path of member names leads to a value other than null or false.
func Has(o message.Object, path ...string) bool {
	value := string(At(o, path...))
	return value != "" && value != "null" && value != "false"
}

// Set returns a copy of o in which a member is set.
func Set(o message.Object, name string, value []byte) message.Object {
	return append(Without(o, name), message.Field{Name: name, Value: value})
}

// Default returns o with a member added, unless o has that member already.
func Default(o message.Object, name string, value []byte) message.Object {
	if o.Get(name) != nil {
		return o
	}
	return Set(o, name, value)
}

// Without returns a copy of o that lacks the named members. It ignores letter
// case, because a server's JSON parser may do so too.
func Without(o message.Object, names ...string) message.Object {
	return slices.DeleteFunc(slices.Clone(o), func(field message.Field) bool {
		return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, field.Name) })
	})
}

// WithMeta returns a copy of params or of a result in which one key of _meta is set.
func WithMeta(o message.Object, key string, value []byte) message.Object {
	return Set(o, "_meta", Set(Object(o.Get("_meta")), key, value).JSON())
}

// WithoutMeta returns a copy of params or of a result that lacks one key of _meta.
func WithoutMeta(o message.Object, key string) message.Object {
	meta := Object(o.Get("_meta"))
	switch {
	case meta.Get(key) == nil:
		return o
	case len(meta) == 1:
		return Without(o, "_meta")
	}
	return Set(o, "_meta", Without(meta, key).JSON())
}

// Encode writes a request, or a notification if id is nil. Empty params are left out.
func Encode(id []byte, method string, params message.Object) []byte {
	field := message.Field{Name: "params"}
	if len(params) > 0 {
		field.Value = params.JSON()
	}
	return envelope(id, message.Field{Name: "method", Value: message.String(method)}, field)
}

// Encode writes a as the response to the request with this id.
func (a Answer) Encode(id []byte) []byte {
	return envelope(id, message.Field{Name: "result", Value: a.Result}, message.Field{Name: "error", Value: a.Error})
}

func envelope(id []byte, rest ...message.Field) []byte {
	fields := append(message.Object{{Name: "jsonrpc", Value: []byte(`"2.0"`)}, {Name: "id", Value: id}}, rest...)
	return slices.DeleteFunc(fields, func(field message.Field) bool { return field.Value == nil }).JSON()
}

// Done is the answer to a request that has nothing to report.
var Done = Answer{Result: []byte("{}")}

// Errorf makes an error answer whose message is formatted as by [fmt.Sprintf].
func Errorf(code int, format string, args ...any) Answer {
	return Answer{Error: fmt.Appendf(nil, `{"code":%d,"message":%s}`, code, message.String(fmt.Sprintf(format, args...)))}
}

// NoMethod is the answer to a request whose method is not served.
func NoMethod(method string) Answer {
	return Errorf(CodeNoMethod, "The method %s is not available here.", message.Quote(method))
}

// UnknownState is the answer to a request whose requestState belongs to no call that waits.
func UnknownState() Answer {
	return Errorf(CodeInvalidParams, "This requestState is unknown here: it has been used, has expired, or belongs to another call. Make the call again without it.")
}

// WithCode replaces the code of an error answer.
func (a Answer) WithCode(code int) Answer {
	a.Error = Set(Object(a.Error), "code", strconv.AppendInt(nil, int64(code), 10)).JSON()
	return a
}

// WithData adds the data member to an error answer.
func (a Answer) WithData(data message.Object) Answer {
	a.Error = Set(Object(a.Error), "data", data.JSON()).JSON()
	return a
}

// Code returns the error's code, or 0 for a result.
func (a Answer) Code() int {
	if a.Error == nil {
		return 0
	}
	code, _ := strconv.Atoi(string(Object(a.Error).Get("code")))
	return code
}
