package policyfile

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
)

// allocatedMiB returns how much memory work asks for in all, which bounds its time as well.
func allocatedMiB(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) >> 20
}

func expectError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got %.300v, want %q", err, words)
	}
}

func oddPorts(count int) string {
	var list strings.Builder
	for n := range count {
		fmt.Fprint(&list, 2*n+1, ",")
	}
	return "[" + list.String() + "]"
}

func TestARuleWithTooManyPortPairsIsRefused(t *testing.T) {
	rule := func(ports, sourcePorts int) string {
		return withRule("protocol: tcp, ports: " + oddPorts(ports) + ", source_ports: " + oddPorts(sourcePorts))
	}
	_, err := Parse("f", []byte(rule(1001, 1000)))
	expectError(t, err, `f:5:9: group "g": 1001 ports times 1000 source_ports`)
	for _, count := range []int{550, 1000} {
		if got := mustParse(t, rule(count, count)).SecurityGroups[0].Rules[0]; len(got.SourcePorts) != count {
			t.Errorf("%d source ports were read as %d", count, len(got.SourcePorts))
		}
	}
}

func TestAliasesCountAcrossFiles(t *testing.T) {
	var files []file
	for n := range 3 {
		rules := "&r {direction: ingress, protocol: tcp, ports: " + oddPorts(1000) + "}" + strings.Repeat(", *r", 800)
		text := fmt.Sprintf("version: 1\nsecurity_groups: [{name: g%d, rules: [%s]}]", n, rules)
		files = append(files, file{name: fmt.Sprint("f", n), data: []byte(text)})
	}
	var err error
	allocated := allocatedMiB(func() { _, err = parse(files, newMemory(nil)) })
	expectError(t, err, "f1:2:")
	expectError(t, err, "with aliases expanded")
	if allocated > 10 {
		t.Errorf("the refusal took %d MiB", allocated)
	}
}

func TestARefusalIsSmall(t *testing.T) {
	const port = "version: 1\nports:\n- "
	for name, text := range map[string]string{
		"3 MB list":        "[" + strings.Repeat("a,", 1_400_000) + "]",
		"3 MB mapping":     port + "{" + strings.Repeat("a,", 1_400_000) + "}",
		"3 MB of dashes":   strings.Repeat("-\n", 1_400_000),
		"faulty ports":     "version: 1\nports: [" + strings.Repeat("a,", 30_000) + "]",
		"faults in a port": port + "{" + strings.Repeat("k: v,", 2000) + "security_groups: " + oddPorts(2000) + "}",
		"aliased faults":   port + "&p {name: p, security_groups: " + oddPorts(1000) + "}" + strings.Repeat("\n- *p", 50),
	} {
		var err error
		allocated := allocatedMiB(func() { _, err = Parse("f", []byte(text)) })
		if err == nil || len(err.Error()) > 100_000 || allocated > 25 {
			t.Errorf("%s: %d MiB were allocated, for %d bytes of error", name, allocated, len(fmt.Sprint(err)))
		}
	}
}

func TestWarningsAreBounded(t *testing.T) {
	rules := "&r {direction: ingress, protocol: 0}" + strings.Repeat(", *r", 5000)
	notices := mustParse(t, "version: 1\nsecurity_groups: [{name: g, rules: ["+rules+"]}]").Notices
	if last := notices[len(notices)-1]; len(notices) > maxFaults+1 || last != "there are more warnings than these" {
		t.Errorf("there are %d warnings, and the last is %q", len(notices), last)
	}
}
