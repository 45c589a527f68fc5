package doctor

import (
	"fmt"
	"testing"
	"testing/fstest"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestSELinuxIsNamedOnlyWhereItEnforces(t *testing.T) {
	const mode, module = "sys/fs/selinux/enforce", "var/lib/selinux/targeted/active/modules/400/ovsfw/cil"
	for words, root := range map[string]fstest.MapFS{
		"[]":                           {mode: {Data: []byte("0")}},
		"failure SELinux is enforcing": {mode: {Data: []byte("1")}},
		"semodule -i":                  {mode: {Data: []byte("1")}},
		"ok SELinux":                   {mode: {Data: []byte("1")}, module: {}},
	} {
		r := &Report{}
		r.examineSELinux(root)
		want.Contains(t, fmt.Sprint(r.Findings), words)
	}
}
