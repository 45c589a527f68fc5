package bridge

import (
	"encoding/json"
	"net"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

// The switch here has no database, so one that is new enough fails on that.
func TestASwitchThatIsTooOldIsRefusedByName(t *testing.T) {
	for version, words := range map[string]string{
		"2.5.3": "Open vSwitch 2.5.3, and ovsfw needs 2.17", "2.15.0": "needs 2.17", "2.17.0": "db.sock", "3.0.1": "db.sock", "custom": "db.sock",
	} {
		dir := t.TempDir()
		listener := want.Got(net.Listen("unix", dir+"/ovs-vswitchd.1.ctl"))(t)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_ = json.NewDecoder(conn).Decode(new(any))
				_ = json.NewEncoder(conn).Encode(map[string]string{"result": "ovs-vswitchd (Open vSwitch) " + version + "\n"})
				_ = conn.Close()
			}
		}()
		_, err := Open(t.Context(), dir, "br0", func() {})
		want.Fails(t, err, words)
		want.NoError(t, listener.Close())
	}
}
