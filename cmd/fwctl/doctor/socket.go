package doctor

import (
	"context"
	"os"
	"path/filepath"
	"syscall"

	"github.com/ovsfw/ovsfw/firewall/report"
	"github.com/ovsfw/ovsfw/firewall/socket"
	"github.com/ovsfw/ovsfw/openstack"
)

// examineDriverSocket asks whether the agent's user will get to the socket.
func (r *Report) examineDriverSocket(ctx context.Context, driver *openstack.DriverSource) {
	const mendOwner = "give the daemon --driver-socket-owner with the agent's user, or its uid in a container"
	uid, err := driver.OwnersID()
	if err != nil {
		r.add("socket", report.Failure, mendOwner, "%v", err)
		return
	}
	if driver.Owner == "" {
		r.add("socket", report.Warning, mendOwner, "only root will be able to use %s", driver.Socket)
	}
	// Above its own directory, the way may differ in the agent's container.
	dir := filepath.Dir(driver.Socket)
	if info, err := os.Stat(dir); err == nil && uid != 0 && ownerOf(info) != uid && info.Mode()&0o001 == 0 {
		if info.Mode()&0o010 == 0 {
			r.add("socket", report.Failure, "chmod 711 "+dir, "uid %d cannot enter %s", uid, dir)
		} else {
			r.add("socket", report.Warning, "chmod 711 "+dir, "uid %d can enter %s only if it is in its group", uid, dir)
		}
	}
	conn, err := socket.DialPrivate(ctx, driver.Socket)
	if err != nil {
		r.add("socket", report.OK, "", "no daemon serves %s yet", driver.Socket)
		return
	}
	defer conn.Close()
	if info, err := os.Stat(driver.Socket); err == nil && uid != 0 && ownerOf(info) != uid {
		r.add("socket", report.Failure, mendOwner, "the running daemon has given %s to uid %d, and not to %d", driver.Socket, ownerOf(info), uid)
		return
	}
	r.add("socket", report.OK, "", "a daemon serves %s", driver.Socket)
}

func ownerOf(info os.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }
