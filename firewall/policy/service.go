package policy

import (
	"fmt"
	"net"
	"strings"
)

// ServiceHint says which number to write for a service's name, such as ssh, or is empty for other text.
// Names are not taken as ports, because /etc/services differs from host to host.
func ServiceHint(text string) string {
	name := strings.ToLower(strings.TrimSpace(text))
	if name == "" || name[0] < 'a' || name[0] > 'z' || len(name) > 32 {
		return ""
	}
	for _, protocol := range []string{"tcp", "udp"} {
		if number, err := net.LookupPort(protocol, name); err == nil {
			return fmt.Sprintf("a port is a number; for %s, write %d", name, number)
		}
	}
	return ""
}
