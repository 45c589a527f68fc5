package lab

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// DeepenQueues lets the packets of the present ports wait for a minute, and not a second, while a busy machine holds the
// userspace switch up. What overflows there is no loss of the firewall's. The default size is the whole machine's setting.
func (s *Switch) DeepenQueues() {
	s.T.Helper()
	pid := s.Forwarder.Process.Pid
	process, err := unix.PidfdOpen(pid, 0)
	Must(s.T, err)
	defer unix.Close(process)
	files, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	Must(s.T, err)
	for _, file := range files {
		number, _ := strconv.Atoi(file.Name())
		fd, err := unix.PidfdGetfd(process, number, 0)
		if err != nil { // It has been closed meanwhile.
			continue
		}
		if domain, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); domain == unix.AF_PACKET {
			Must(s.T, unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 16<<20))
		}
		_ = unix.Close(fd)
	}
}
