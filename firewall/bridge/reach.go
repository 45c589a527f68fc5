package bridge

import (
	"context"
	"regexp"
	"strings"
)

var (
	// A port of the datapath is listed as "NAME OFPORT/NUMBER:", and a patch port has no number.
	listedPort      = regexp.MustCompile(`(?m)^\s+(\S+) \d+/(\d+):`)
	datapathActions = regexp.MustCompile(`(?m)^Datapath actions: (.*)$`)
)

// Reach says, for each packet in ofproto/trace's syntax, whether it would leave by each of the switch's
// interfaces. That includes those of other bridges, and leaves out patch ports.
func (b *Bridge) Reach(ctx context.Context, packets []string) ([]map[string]bool, error) {
	listing, err := b.Control(ctx, "dpif/show")
	if err != nil {
		return nil, err
	}
	ports := listedPort.FindAllStringSubmatch(listing, -1)
	reached := make([]map[string]bool, len(packets))
	err = b.Trace(ctx, "trk,new", packets, func(i int, trace string) {
		outputs := map[string]bool{}
		for _, actions := range datapathActions.FindAllStringSubmatch(trace, -1) {
			for action := range strings.SplitSeq(actions[1], ",") {
				outputs[strings.TrimRight(strings.TrimPrefix(action, "clone("), ")")] = true
			}
		}
		reached[i] = make(map[string]bool, len(ports))
		for _, port := range ports {
			reached[i][port[1]] = outputs[port[2]]
		}
	})
	return reached, err
}
