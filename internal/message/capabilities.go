package message

import (
	"slices"
)

// RootsChanged is the notification with which a client tells a server to ask for its roots again.
const RootsChanged = "notifications/roots/list_changed"

// Where a client declares its capabilities: once in initialize up to revision
// 2025-11-25, and in every request from 2026-07-28 on.
// https://modelcontextprotocol.io/specification/2026-07-28/basic#meta
var (
	legacyCapabilities = []string{"params", "capabilities"}
	modernCapabilities = []string{"params", "_meta", "io.modelcontextprotocol/clientCapabilities"}
)

// Where a client gives its roots: in a response up to revision 2025-11-25, and from
// 2026-07-28 on in a request, under a name that the server has chosen.
var (
	legacyAnswer = []string{"result"}
	modernAnswer = []string{"params", "inputResponses", anyName}
	roots        = []string{"roots"}
)

// anyName is a step of a path that leads into every member.
const anyName = "*"

// WithoutCapabilities returns a copy of the body in which the client does not
// declare the named capabilities, or nil if it declares none of them. It removes
// them under every spelling and in every repeated member that an upstream might
// read. The values of all other members keep their bytes.
//
// If roots is among the names, it also removes the roots from a client's answers. A
// server that keeps no state cannot tell whether it has asked for the roots that it gets.
func (m *Message) WithoutCapabilities(names []string) (changed []byte) {
	body := m.Body
	remove := func(path, names []string) {
		if shorter := withoutMembers(body, path, names); shorter != nil {
			body, changed = shorter, shorter
		}
	}
	// The small capabilities object is looked at first, so that a large call is
	// taken apart only when something must be removed from it.
	if withoutMembers(m.Capabilities(), nil, names) != nil {
		remove(modernCapabilities, names)
	}
	if m.Method == Initialize {
		remove(legacyCapabilities, names)
	}
	switch {
	case !slices.Contains(names, "roots"):
	case m.Kind == Response:
		remove(legacyAnswer, roots)
	case m.hasInputResponses:
		remove(modernAnswer, roots)
	}
	return changed
}

// withoutMembers removes the named members from each object that lies at path.
// It returns nil if there is none to remove.
func withoutMembers(object []byte, path, names []string) []byte {
	if len(object) <= len("{}") {
		return nil
	}
	kept, changed := []byte{'{'}, false
	var quotedName []byte
	err := eachPart(object, '{', func(part []byte) error {
		if quotedName == nil {
			quotedName = part
			return nil
		}
		name, value := quotedName, part
		quotedName = nil
		switch {
		case len(path) == 0 && mayBeNamed(name, names):
			changed = true
			return nil
		case len(path) > 0 && (path[0] == anyName || mayBeNamed(name, path[:1])):
			if shorter := withoutMembers(value, path[1:], names); shorter != nil {
				value, changed = shorter, true
			}
		}
		if len(kept) > 1 {
			kept = append(kept, ',')
		}
		kept = append(append(append(kept, name...), ':'), value...)
		return nil
	})
	if err != nil || !changed {
		return nil // the only error is a value that is no object, which declares nothing
	}
	return append(kept, '}')
}

func mayBeNamed(quoted []byte, names []string) bool {
	name, _ := Text(quoted)
	folded := foldedName(name)
	return slices.ContainsFunc(names, func(known string) bool { return foldedName(known) == folded })
}
