package policy

import (
	"fmt"
	"strings"
	"time"
)

// timeLayouts are RFC 3339, and what "date" prints for +%FT%T%z, -Iminutes and the like.
var timeLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07",
	"2006-01-02T15:04Z07:00", "2006-01-02T15:04Z0700", "2006-01-02T15:04Z07",
}

// ParseTime reads a time that says its zone, so that every host reads it alike.
func ParseTime(text string) (time.Time, error) {
	plain := strings.ToUpper(strings.Replace(text, " ", "T", 1))
	plain = strings.NewReplacer(" ", "", "UTC", "Z").Replace(plain)
	for _, layout := range timeLayouts {
		t, err := time.Parse(layout, plain)
		t = t.UTC()
		if err == nil && t.Year() >= 1970 && t.Year() <= 9999 { // The zero time would mean never, and JSON has no year 10000.
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.64q is not a time with its zone, such as 2030-01-31T18:00:00Z", text)
}
