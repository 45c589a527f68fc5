package plan

import (
	"slices"

	"github.com/ovsfw/ovsfw/firewall/flow"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// Neutron's driver has tables 71-73, 81 and 82, as we do.
var (
	filteringTables   = []uint8{pipeline.TableSource, pipeline.TableEgress, pipeline.TableArrival, pipeline.TableIngress}
	predecessorTables = append([]uint8{pipeline.TableHandOver}, filteringTables...)
	// It shares these with Neutron's logging extension.
	acceptedTables = []uint8{91, 92, 93, 94}
)

// leadsTo reports whether a flow of table 60 takes packets to one of the tables.
func leadsTo(f flow.Flow, tables []uint8) bool {
	return f.Table == pipeline.TableClassify &&
		slices.ContainsFunc(f.Actions.Targets(f.Table), func(table uint8) bool { return slices.Contains(tables, table) })
}

func entersPredecessor(f flow.Flow) bool {
	return !pipeline.OwnsSharedFlow(f.Key) && leadsTo(f, predecessorTables)
}

// servesPredecessor reports whether a flow goes when the predecessor, which has these cookies, goes.
// One that leads to an emptied table would be a black hole, whoever wrote it.
func servesPredecessor(f flow.Flow, cookies map[uint64]bool) bool {
	return cookies[f.Cookie] && slices.Contains(acceptedTables, f.Table) || len(cookies) > 0 && leadsTo(f, acceptedTables)
}

func predecessorCookies(dump []flow.Flow) map[uint64]bool {
	cookies := map[uint64]bool{}
	for _, f := range dump {
		if f.Table == pipeline.TableClassify && entersPredecessor(f) {
			cookies[f.Cookie] = true
		}
	}
	return cookies
}
