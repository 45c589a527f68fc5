package packetlog

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
)

// An output is a file, or else the daemon's log.
type output struct {
	path string
	log  *slog.Logger
	file *os.File
}

func (o *output) write(entries []any) error {
	var text []byte
	for _, entry := range entries {
		encoded, _ := json.Marshal(entry) // It holds no type whose encoding can fail.
		if o.path == "" {
			o.log.Info("packet", "packet", jsonText(encoded))
		}
		text = append(append(text, encoded...), '\n')
	}
	if o.path == "" {
		return nil
	}
	if err := o.open(); err != nil {
		return err
	}
	if _, err := o.file.Write(text); err != nil {
		return fmt.Errorf("cannot write the packet log: %w", err)
	}
	return nil
}

// jsonText is an object in a log of JSON, and a string in one of text.
type jsonText []byte

func (t jsonText) MarshalJSON() ([]byte, error) { return t, nil }
func (t jsonText) MarshalText() ([]byte, error) { return t, nil }

// open follows a rotation without a signal: if the path no longer leads to the open file, it starts a new one.
func (o *output) open() (err error) {
	if o.file != nil {
		open, openErr := o.file.Stat()
		named, namedErr := os.Stat(o.path)
		if openErr == nil && namedErr == nil && os.SameFile(open, named) {
			return nil
		}
		o.close()
	}
	if o.file, err = os.OpenFile(o.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err != nil {
		return fmt.Errorf("cannot open the packet log: %w", err)
	}
	return nil
}

func (o *output) close() {
	if o.file != nil {
		_ = o.file.Close()
		o.file = nil
	}
}
