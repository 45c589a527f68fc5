package iptables

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"
)

const timeout = time.Minute

// Read looks at both backends, because an agent in a container may have another than the host prefers.
func Read(ctx context.Context) Rules {
	backends := slices.DeleteFunc([]string{"-nft", "-legacy"}, func(backend string) bool {
		_, err := exec.LookPath("iptables" + backend + "-save")
		return err != nil
	})
	if len(backends) == 0 {
		backends = []string{""}
	}
	var r Rules
	for _, backend := range backends {
		for _, program := range []string{"iptables" + backend, "ip6tables" + backend} {
			saved, err := run(ctx, "", program+"-save")
			if err != nil {
				r.Err = err
				continue
			}
			r.sets = append(r.sets, parse(program, saved))
		}
	}
	if slices.ContainsFunc(r.sets, func(s *ruleset) bool { return s.owner != "" }) {
		r.Err = nil // The driver's were found, and a kernel may lack the other backend.
	}
	return r
}

// Hinder reports whether [Rules.Retire] has anything to do.
func (r Rules) Hinder(plugs []string) bool {
	return slices.ContainsFunc(r.sets, func(s *ruleset) bool { return len(s.retire(plugs).lines) > 0 })
}

// Retire takes the plugs' rules away, and lets all of their packets through. It also undoes [Rules.PrepareWayBack].
func (r Rules) Retire(ctx context.Context, plugs []string) error {
	for _, s := range r.sets {
		if err := s.retire(plugs).apply(ctx); err != nil {
			return err
		}
	}
	return nil
}

// PrepareWayBack lets the driver start without losing a packet. Zones says, by the ports' IDs, where it is to find their connections.
func (r Rules) PrepareWayBack(ctx context.Context, zones map[string]uint16) error {
	// It reads only IPv4's rules, which come first.
	driversSet := max(slices.IndexFunc(r.sets, func(s *ruleset) bool { return s.owner != "" }), 0)
	for i, s := range r.sets {
		if err := s.prepareWayBack(zones, i == driversSet).apply(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (e *edit) apply(ctx context.Context) error {
	if len(e.lines) == 0 {
		return nil
	}
	_, err := run(ctx, e.String(), e.program+"-restore", "--noflush", "--wait")
	return err
}

func run(ctx context.Context, input, program string, arguments ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	command := exec.CommandContext(ctx, program, arguments...)
	command.Stdin = strings.NewReader(input)
	output, err := command.Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %.300s", program, strings.Join(strings.Fields(string(failure.Stderr)), " "))
	}
	return string(output), err
}
