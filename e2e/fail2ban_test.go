package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/ovsfw/ovsfw/e2e/lab"
	"github.com/ovsfw/ovsfw/firewall/policy"
)

// The real fail2ban runs the package's action, for two jails.
func TestFail2bansJailsOwnTheirBlocks(t *testing.T) {
	w := newWorld(t)
	w.Install(fwctl).StopHelpers()
	w.apply(spec{a: anyIn})
	dir := lab.TempDir(t)
	w.Run("mkdir %s/action.d", dir)
	w.Run("cp %s %s/action.d", lab.Source(t, "packaging/fail2ban/ovsfw.conf"), dir)
	jail := "[%s]\nenabled = true\nfilter =\nfailregex = ^<HOST>\nbackend = polling\nlogpath = " + dir + "/empty\nbantime = 1w\naction = %s\n"
	for name, text := range map[string]string{
		"empty":         "",
		"fail2ban.conf": fmt.Sprintf("[Definition]\nlogtarget = STDERR\nsocket = %s/socket\npidfile = %[1]s/pid\ndbfile = None\nallowipv6 = yes\n", dir),
		"jail.conf":     fmt.Sprintf(jail, "short", "ovsfw") + fmt.Sprintf(jail, "long", `ovsfw[options="--ipv6-length 64"]`),
	} {
		lab.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	start := func() *lab.Process {
		server := w.Start("fail2ban-server", "-c", dir, "-xf", "start")
		lab.Until(t, "fail2ban is ready", func() bool { return server.Stdout.Count("Server ready") > 0 })
		return server
	}
	awaitBlocks := func(want string) {
		t.Helper()
		lab.Eventually(t, "the blocks are "+want, func() error {
			var got []string
			for _, block := range jsonOf[[]policy.Block](w.host, "block") {
				got = append(got, policy.FormatPrefix(block.Prefix)+" "+block.Owner)
			}
			if strings.Join(got, ", ") != want {
				return fmt.Errorf("they are %q", got)
			}
			return nil
		})
	}
	set := func(words string) { w.Run("fail2ban-client -c %s set %s", dir, words) }
	w.fwctl("block 9.9.9.9")

	server := start()
	set("long banip 10.0.0.100 fd00::100 fd00::101")
	set("short banip 10.0.0.100")
	awaitBlocks("9.9.9.9 admin, 10.0.0.100 fail2ban-long, 10.0.0.100 fail2ban-short, fd00::/64 fail2ban-long, fd00::/64 fail2ban-long")
	set("short unbanip 10.0.0.100")
	set("long unbanip fd00::101")
	awaitBlocks("9.9.9.9 admin, 10.0.0.100 fail2ban-long, fd00::/64 fail2ban-long")
	w.drops(w.out, w.a, udp(w.out, w.a, 53))
	w.drops(w.out, w.a, udp6(w.out, w.a, 53))

	server.Stop(syscall.SIGKILL)
	server = start()
	awaitBlocks("9.9.9.9 admin")
	set("short banip 10.0.0.100 10.0.0.101")
	awaitBlocks("9.9.9.9 admin, 10.0.0.100 fail2ban-short, 10.0.0.101 fail2ban-short")
	server.Stop(syscall.SIGTERM)
	awaitBlocks("9.9.9.9 admin")
	w.passes(w.out, w.a, udp(w.out, w.a, 54))
}
