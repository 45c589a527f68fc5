package flow

import (
	"regexp"
	"strconv"
	"strings"
)

// A Step is one action of a list that the switch has printed, such as "output:3" or "ct(table=7)".
type Step struct{ Verb, Argument string }

// Steps splits a list of actions.
func (a Actions) Steps() (steps []Step) {
	depth := 0
	start := 0
	for i, character := range string(a) + "," {
		switch {
		case character == '(':
			depth++
		case character == ')':
			depth--
		case character == ',' && (depth <= 0 || i == len(a)):
			steps = append(steps, parseStep(string(a[start:i])))
			start = i + 1
		}
	}
	return steps
}

func parseStep(text string) Step {
	end := strings.IndexAny(text, ":(=")
	if end < 0 {
		return Step{Verb: text}
	}
	argument := text[end+1:]
	if text[end] == '(' {
		argument = strings.TrimSuffix(argument, ")")
	}
	return Step{text[:end], argument}
}

// Option returns the value of a step's NAME=VALUE or NAME(VALUE), or "" for a bare NAME.
func (s Step) Option(name string) (value string, found bool) {
	for _, option := range Actions(s.Argument).Steps() {
		if option.Verb == name {
			return option.Argument, true
		}
	}
	return "", false
}

// A Jump takes a packet to a table.
type Jump struct {
	Table uint8
	// InPort, unless empty, replaces the packet's input port for the lookup.
	InPort string
}

// Jump reads a step of a flow in the table from.
func (s Step) Jump(from uint8) (jump Jump, isJump bool) {
	var table string
	switch s.Verb {
	case "goto_table":
		table = s.Argument
	case "resubmit":
		jump.InPort, table, _ = strings.Cut(s.Argument, ",")
		table = strings.TrimSuffix(table, ",ct")
		if table == "" {
			table = strconv.Itoa(int(from))
		}
	case "ct":
		table, _ = s.Option("table")
	}
	number, err := strconv.ParseUint(table, 10, 8)
	jump.Table = uint8(number)
	return jump, err == nil
}

// OutputPort reads a step that outputs to one port, named by its number.
func (s Step) OutputPort() (port uint16, isOutput bool) {
	if s.Verb == portNames[LocalPort] {
		return LocalPort, true
	}
	number, err := strconv.ParseUint(s.Argument, 10, 16)
	return uint16(number), s.Verb == "output" && err == nil
}

// Written returns the name of the field that a step writes, in lower case and without its bits.
func (s Step) Written() (name string, writes bool) {
	_, target, found := strings.Cut(s.Argument, "->")
	name, _, _ = strings.Cut(strings.ToLower(target), "[")
	return name, found && (s.Verb == "set_field" || s.Verb == "load" || s.Verb == "move")
}

var registerLoad = regexp.MustCompile(`^(\w+)->(?:reg(\d+)|NXM_NX_REG(\d+)\[(?:(\d+)(?:\.\.(\d+))?)?\])$`)

// Loaded reads a step that puts a number in a register.
func (s Step) Loaded() (bits Bits, value uint32, isLoad bool) {
	found := registerLoad.FindStringSubmatch(s.Argument)
	if found == nil || s.Verb != "load" && s.Verb != "set_field" {
		return Bits{}, 0, false
	}
	number, err := strconv.ParseUint(found[1], 0, 32)
	register, _ := strconv.Atoi(found[2] + found[3])
	first := 0
	last := 31
	if found[4] != "" {
		first, _ = strconv.Atoi(found[4])
		last = first
	}
	if found[5] != "" {
		last, _ = strconv.Atoi(found[5])
	}
	valid := err == nil && register < 16 && first <= last && last < 32
	return Bits{uint8(register), uint8(first), uint8(last - first + 1)}, uint32(number), valid
}

// Loads returns the number that the actions first put in a register, from its lowest bit on, or 0.
func (a Actions) Loads(register Bits) uint32 {
	for _, step := range a.Steps() {
		if bits, value, isLoad := step.Loaded(); isLoad && bits.Register == register.Register && bits.Offset == 0 {
			return value
		}
	}
	return 0
}

// Targets returns the tables to which a flow's actions may take a packet.
func (a Actions) Targets(from uint8) (tables []uint8) {
	for _, step := range a.Steps() {
		if jump, isJump := step.Jump(from); isJump {
			tables = append(tables, jump.Table)
		} else if step.Verb == "clone" {
			tables = append(tables, Actions(step.Argument).Targets(from)...)
		}
	}
	return tables
}
