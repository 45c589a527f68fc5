package policy

import (
	"bytes"
	"net/netip"
)

// List is a long list of prefixes. It is stored as one string, which costs a fraction of an array's time.
type List []netip.Prefix

// MarshalText implements [encoding.TextMarshaler].
func (l List) MarshalText() ([]byte, error) {
	text := make([]byte, 0, len("255.255.255.255/32 ")*len(l))
	for _, prefix := range l {
		text = append(prefix.AppendTo(text), ' ')
	}
	return bytes.TrimSpace(text), nil
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *List) UnmarshalText(text []byte) error {
	*l = nil
	for word := range bytes.FieldsSeq(text) {
		prefix, err := netip.ParsePrefix(string(word))
		if err != nil {
			return err
		}
		*l = append(*l, prefix)
	}
	return nil
}
