package daemon

import (
	"context"
	"time"

	"github.com/ovsfw/ovsfw/firewall"
	"github.com/ovsfw/ovsfw/firewall/pipeline"
)

// renewWindows runs often enough to leave a VM that starts to run most of a window.
func (l *loop) renewWindows(ctx context.Context) error {
	latest := l.lastCommitted()
	if latest == nil || time.Since(l.windowsRenewed) < pipeline.Window/5 {
		return nil
	}
	l.windowsRenewed = time.Now()
	return firewall.RenewWindows(ctx, l.bridge, latest)
}
