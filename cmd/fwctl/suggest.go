package main

import (
	"compress/gzip"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/daemon"
	"github.com/ovsfw/ovsfw/firewall/policy"
	"github.com/ovsfw/ovsfw/firewall/policy/suggest"
)

func (a *app) suggestCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "suggest PORT --log-file FILE [-f FILE]",
		Short: "Write the rules that a port in audit mode needs",
		Long: `Write the whole policy to standard output, with the port enforcing, and with a
few plain rules that admit what audit mode has logged for it. What gets no rule,
such as a scan that nobody answered, is named in a warning.

It starts from the last good policy, or with -f from a file. Nothing is applied.`,
		Example: "  fwctl suggest web1 --log-file /var/log/ovsfw/packets.log > new.yaml\n  fwctl diff /etc/ovsfw/policy.yaml new.yaml",
		Args:    cobra.ExactArgs(1),
	}
	var path string
	addFileFlag(command, &path)
	logs := command.Flags().StringArray("log-file", nil, "the daemon's packet log; repeat it for each rotated `FILE`, which may end in .gz")
	_ = command.MarkFlagRequired("log-file")
	command.RunE = func(command *cobra.Command, arguments []string) (err error) {
		var p *policy.Policy
		if path != "" {
			p, err = daemon.FileSource{Path: path}.Read(command.Context(), nil)
		} else {
			p, err = firewall.LastGood(command.Context(), a.config)
		}
		if err != nil {
			return err
		}
		name := arguments[0]
		if host, err := firewall.Open(command.Context(), a.config); err == nil { // It can do without a switch.
			name = host.PortName(command.Context(), p, name)
			host.Close()
		}
		port, err := suggest.FindPort(p, name)
		if err != nil {
			return usageError{error: err}
		}
		log := suggest.NewLog(port)
		for _, name := range *logs {
			if err := readPacketLog(log, name); err != nil {
				return usageError{error: err}
			}
		}
		return a.printPolicy(suggest.Policy(p, log, time.Now()), "")
	}
	return command
}

func readPacketLog(log *suggest.Log, name string) error {
	if name == "-" {
		return log.Read(name, os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if !strings.HasSuffix(name, ".gz") {
		return log.Read(name, file)
	}
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return log.Read(name, unpacked)
}
