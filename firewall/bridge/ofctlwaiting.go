package bridge

import (
	"context"
	"os"

	"golang.org/x/sys/unix"
)

// A standby is an ovs-ofctl that has loaded, and waits for its bundle before it connects.
type standby struct {
	*process
	input *os.File
	// room is what the pipe takes in one write. A larger bundle could be cut in half by our death.
	room int
}

// ExpectCommit starts ovs-ofctl while the caller still works the bundle out. Loading it takes most
// of a small commit's time. Call done once the commit is over, or is not needed.
func (t *Ofctl) ExpectCommit(ctx context.Context) (done func()) {
	output, input, err := os.Pipe()
	if err != nil {
		return func() {} // Commit starts its own, and reports what is wrong.
	}
	defer output.Close()
	s := &standby{input: input}
	if s.room, err = unix.FcntlInt(output.Fd(), unix.F_GETPIPE_SZ, 0); err == nil {
		s.process, err = start(ctx, output, nil, "--bundle", "add-flows", t.target, "-")
	}
	if err != nil {
		_ = input.Close()
		return func() {}
	}
	t.standby = s
	return func() {
		if t.standby == s {
			t.standby = nil
			s.dismiss()
		}
	}
}

func (s *standby) dismiss() {
	_ = s.cmd.Process.Kill()
	_ = s.input.Close()
	_, _ = s.wait()
}

func (s *standby) commit(bundle []byte) error {
	if _, err := s.input.Write(bundle); err != nil {
		s.dismiss()
		return err
	}
	_ = s.input.Close()
	_, err := s.wait()
	return err
}
