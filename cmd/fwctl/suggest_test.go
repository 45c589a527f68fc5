package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/ovsfw/ovsfw/fixtures/want"
)

func TestSuggestReadsRotatedLogsAndWritesAPolicy(t *testing.T) {
	const line = `{"port":"new","direction":"ingress","verdict":"audit","protocol":"tcp","source":"192.0.2.1","source_port":40000,` +
		`"destination":"10.0.0.2","destination_port":%d,"answered":true}` + "\n"
	var rotated bytes.Buffer
	packer := gzip.NewWriter(&rotated)
	fmt.Fprintf(packer, line, 443)
	want.NoError(t, packer.Close())
	path, log := tempFile(t, denyingPolicy), tempFile(t, fmt.Sprintf(line, 80))
	want.NoError(t, os.WriteFile(log+".gz", rotated.Bytes(), 0o600))

	status, stdout, stderr := fwctl(t, "suggest new -f "+path+" --log-file "+log+" --log-file "+log+".gz")
	want.Equal(t, "the status, with "+stderr, status, 0)
	want.Contains(t, stdout, "ports: [80, 443], remote_ip_prefix: 192.0.2.1/32")
	want.Equal(t, "still in audit mode", strings.Contains(stdout, "audit"), false)

	for arguments, words := range map[string]string{
		"nobody --log-file " + log: `no port "nobody"`, "new --log-file " + path: "not a line of the packet log", "new --log-file nope": "no such file",
	} {
		status, _, stderr := fwctl(t, "suggest -f "+path+" "+arguments)
		want.Equal(t, arguments, status, exitUsage)
		want.Contains(t, stderr, words)
	}
}
