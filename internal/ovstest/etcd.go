package ovstest

import (
	"net"
	"net/http"
	"os/exec"
	"syscall"
	"testing"
)

// StartEtcd starts a cluster of one member on loopback, which ends with the test, and returns its URL.
func StartEtcd(t testing.TB, flags ...string) (url string) {
	t.Helper()
	client, peer := freeURL(t), freeURL(t)
	server := exec.Command("etcd", append([]string{
		"--data-dir", t.TempDir(), "--listen-client-urls", client, "--advertise-client-urls", client,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default=" + peer,
	}, flags...)...)
	server.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := server.Start(); err != nil {
		t.Fatalf("%v; \"make check\" installs etcd", err)
	}
	t.Cleanup(func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	})
	Until(t, "etcd is healthy", func() bool {
		reply, err := http.Get(client + "/health")
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})
	return client
}

func freeURL(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return "http://" + listener.Addr().String()
}
