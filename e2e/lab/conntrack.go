package lab

import "github.com/ti-mo/conntrack"

// KernelConntrack connects to the namespace's conntrack table, for use from any goroutine.
func (n *Namespace) KernelConntrack() (table *conntrack.Conn) {
	n.T.Helper()
	Must(n.T, n.Do(func() (err error) {
		table, err = conntrack.Dial(nil)
		return err
	}))
	n.T.Cleanup(func() { _ = table.Close() })
	return table
}
