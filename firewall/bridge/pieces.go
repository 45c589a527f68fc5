package bridge

import (
	"context"
	"fmt"

	"github.com/ovsfw/ovsfw/firewall/flow"
)

// largeTable is how many flows the switch lists in about 50 ms.
const largeTable = 20_000

// FlowsInPieces is [Ofctl.Flows] in many requests, and so not of one moment. The switch takes no bundle while it lists
// flows, and this lets one in between.
func (b *Bridge) FlowsInPieces(ctx context.Context) (all []flow.Flow, err error) {
	sizes, err := b.TableSizes(ctx)
	for table, size := range sizes {
		whole, before := fmt.Sprint("table=", table), len(all)
		if size >= largeTable {
			for _, piece := range addressPieces() {
				if all, err = b.appendFlows(ctx, all, whole+","+piece); err != nil {
					return nil, err
				}
			}
		}
		if len(all)-before != size { // The table is small, or not one of members.
			if all, err = b.appendFlows(ctx, all[:before], whole); err != nil {
				return nil, err
			}
		}
	}
	return all, err
}

func (b *Bridge) appendFlows(ctx context.Context, flows []flow.Flow, match string) ([]flow.Flow, error) {
	more, err := b.dump(ctx, "--no-stats", match)
	return append(flows, more...), err
}

// addressPieces are matches of which each flow of a list's member fits one. Public lists have no
// prefix wider than a /4, apart from 224.0.0.0/3.
func addressPieces() []string {
	pieces := []string{"ipv6"}
	for _, field := range []string{"nw_src", "nw_dst"} {
		for first := 0; first < 224; first += 16 {
			pieces = append(pieces, fmt.Sprintf("ip,%s=%d.0.0.0/4", field, first))
		}
		pieces = append(pieces, fmt.Sprintf("ip,%s=224.0.0.0/3", field))
	}
	return pieces
}
