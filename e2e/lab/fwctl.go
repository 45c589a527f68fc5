package lab

import "os"

// Fwctl returns the binary under test: the one that OVSFW_FWCTL names, or else a build of this checkout.
func Fwctl(t T) string {
	Must(t, os.Setenv("FWCTL_CONFIG_DIR", "/nonexistent")) // This machine may have ovsfw installed.
	if path := os.Getenv("OVSFW_FWCTL"); path != "" {
		return path
	}
	dir := TempDir(t)
	Must(t, os.Chmod(dir, 0o755)) // One test runs it as another user.
	OnThisMachine(t, "env", "CGO_ENABLED=0", "go", "-C", Source(t, "."), "build", "-buildvcs=false", "-o", dir+"/fwctl", "./cmd/fwctl")
	return dir + "/fwctl"
}
