package main

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// A durationFlag is one of pflag's that also takes days and weeks, such as 1d or 2w3d12h.
type durationFlag struct{ pflag.Value }

var longUnits = regexp.MustCompile(`[0-9.]+[dw]`)

func (f durationFlag) Set(text string) error {
	inHours := longUnits.ReplaceAllStringFunc(text, func(part string) string {
		count, err := strconv.ParseFloat(part[:len(part)-1], 64)
		if err != nil {
			return part
		}
		hours := 24 * count
		if strings.HasSuffix(part, "w") {
			hours *= 7
		}
		return strconv.FormatFloat(hours, 'f', -1, 64) + "h"
	})
	if strings.HasPrefix(text, "-") {
		return errors.New("a time cannot be below 0")
	}
	if f.Value.Set(inHours) != nil {
		return errors.New("a time is a number with its unit, such as 90s, 15m, 12h, 1d or 2w")
	}
	return nil
}

// acceptDays makes each flag for a time, of a command and of those below it, a [durationFlag].
func acceptDays(command *cobra.Command) {
	command.Flags().VisitAll(func(flag *pflag.Flag) {
		if flag.Value.Type() == "duration" {
			flag.Value = durationFlag{flag.Value}
			if flag.DefValue == "0s" { // So that help still leaves it out.
				flag.DefValue = "0"
			}
		}
	})
	for _, below := range command.Commands() {
		acceptDays(below)
	}
}
