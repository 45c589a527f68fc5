package sweep

import (
	"context"

	"github.com/ovsfw/ovsfw/ctmark"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The userspace datapath's helpers work at these ports alone. They serve where the control connection was not found.
const (
	ftpPort  = 21
	tftpPort = 69
)

// judgeByControl allows a data connection while a rule with a helper allows its control connection.
// Otherwise the denial of its own addresses and ports stands.
func (end End) judgeByControl(ctx context.Context, data ctmark.Entry, denial policy.Verdict) (policy.Verdict, error) {
	direction := pipeline.ControlDirection(data.Mark)
	control := data.Tuple
	if direction != end.Direction {
		control = control.Reversed()
	}
	control.SourcePort, control.DestinationPort = controlPorts(data)
	verdict, err := end.Allows(ctx, direction, end.Address.MAC, Packet(control))
	if !verdict.Allow || verdict.Rule == nil || verdict.Rule.Helper == "" {
		denial.Reason = "a data connection; no rule with a helper allows its control connection, and " + denial.Reason
		return denial, err
	}
	verdict.Reason = "a data connection; " + verdict.Reason
	return verdict, err
}

func controlPorts(data ctmark.Entry) (source, destination uint16) {
	switch {
	case data.ControlPorts != [2]uint16{}:
		return data.ControlPorts[0], data.ControlPorts[1]
	case data.Protocol == policy.UDP: // A TFTP server sends to the port that has asked.
		return data.DestinationPort, tftpPort
	}
	return policy.UsualClientPort, ftpPort
}
