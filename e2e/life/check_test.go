package life

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/ovsfw/ovsfw/e2e/lab"
)

// patience is a bound on a hang, not a measure of speed.
const patience = 30 * time.Second

// status is what the admin reads of "fwctl status".
type status struct {
	Healthy  bool
	Problems []string
	Drift    int
	Source   string
	Daemon   *struct{ Settled bool }
	Ports    []struct{ Name, Interface, State string }
	Learned  []struct {
		Port    string
		Address netip.Addr
	}
}

func (w *world) status() (s status) {
	output, _ := w.fwctl("status -o json")
	lab.Must(w.T, json.Unmarshal([]byte(output), &s))
	return s
}

// expect changes the model. From now on only what was denied before, and still is, counts as a leak.
func (w *world) expect(change func(*model)) {
	change(&w.model)
	for _, s := range w.streams {
		if w.judge(s) != deny {
			s.setBanned(false)
		}
	}
}

// poll returns the last error of a condition that does not come true in time. A leak ends the life at once.
func (w *world) poll(longest time.Duration, condition func() error) error {
	for start := time.Now(); ; time.Sleep(sendInterval + time.Since(start)/10) {
		err := condition()
		for _, s := range w.streams {
			if leaks := s.leaks.Load(); leaks > 0 {
				w.T.Fatalf("%d denied packets of %s have passed", leaks, s)
			}
		}
		if address := w.learners.stolen.Load(); address != nil {
			w.T.Fatalf("the thief has sent from %s", *address)
		}
		if err == nil || time.Since(start) > longest {
			return err
		}
	}
}

func (w *world) within(what string, condition func() error) {
	if err := w.poll(patience, condition); err != nil {
		w.T.Fatalf("it never came true that %s: %v", what, err)
	}
}

func (w *world) awaitEnforcement() {
	w.within("fwctl says that it enforces the policy", w.enforcementError)
}

// enforcementError compares what fwctl says with the model, field by field.
func (w *world) enforcementError() error {
	exported, _ := w.fwctl("export --last-good")
	if !strings.Contains(exported, w.inForce.title()) {
		return fmt.Errorf("%s is not in force: %.300s", w.inForce.title(), exported)
	}
	if reason, _ := w.fwctl("explain --from %s --to vm0 --protocol udp --port 1", suspect); !w.isBlocked(0) &&
		strings.Contains(reason, "group vm0 drops") != w.listed {
		return fmt.Errorf("the list is not in force: %s", reason)
	}
	s, source := w.status(), "file"
	if w.inFleet {
		source = "etcd"
	}
	var ports, wanted []string
	for _, port := range s.Ports {
		ports = append(ports, port.Name+" "+port.Interface+" "+port.State)
	}
	for _, name := range learnerNames {
		wanted = append(wanted, name+" "+name+" filtered")
	}
	for n := range guests {
		wanted = append(wanted, guestName(n)+" "+w.stations[n].Name+" filtered")
	}
	wanted = append(wanted, "browser browser filtered", "resolver resolver unfiltered", "gateway gateway unfiltered", guestName(unnamed)+" "+guestName(unnamed)+" unfiltered")
	slices.Sort(ports)
	slices.Sort(wanted)
	switch {
	case s.Drift > 0, s.Source != source, (s.Daemon != nil) != w.daemonRuns, s.Daemon != nil && !s.Daemon.Settled, !slices.Equal(ports, wanted),
		w.mustBeHealthy() && !s.Healthy, w.mustBeUnhealthy() && s.Healthy,
		!w.daemonRuns && !w.diskIsFull && !w.inFleet && len(s.Problems) != 1: // Only that nothing learns.
		return fmt.Errorf("the status is %+v", s)
	}
	return nil
}

// isBlocked reports whether a block stands between the suspect and a guest.
func (w *world) isBlocked(guest int) bool {
	return w.jails[0] || w.jails[1] || w.blockedOn[0] || w.cutOff[guest] || w.quarantined[guest]
}

// awaitSilence waits until the denied streams have stopped, for a change that no command confirms.
func (w *world) awaitSilence() {
	denied := func() (count int64) {
		for _, s := range w.streams {
			if w.judge(s) == deny {
				count += s.arrived.Load()
			}
		}
		return count
	}
	w.within("the denied streams stop", func() error {
		before := denied()
		w.awaitAllowed()
		if time.Sleep(50 * sendInterval); denied() > before {
			return errors.New("they still arrive")
		}
		return nil
	})
}

// check follows each event.
func (w *world) check() {
	w.awaitEnforcement()
	for _, s := range w.streams {
		s.setBanned(w.judge(s) == deny)
	}
	since := time.Now()
	w.awaitAllowed()
	w.mayHaveForgotten = false
	w.checkLearners()
	w.checkBrowser()
	w.checkExplanation(w.streams[w.editions%len(w.streams)])
	if w.daemonRuns {
		w.checkLog(since)
	}
}

func (w *world) awaitAllowed() {
	const enough = 3
	before := map[*stream]int64{}
	for _, s := range w.streams {
		before[s] = s.arrived.Load()
	}
	w.within("each allowed stream flows", func() error {
		if w.mayHaveForgotten {
			w.ask()
		}
		for _, s := range w.streams {
			if w.judge(s) == allow && s.arrived.Load() < before[s]+enough {
				return fmt.Errorf("%s does not", s)
			}
		}
		return nil
	})
}

// checkExplanation leaves out what is no plain new connection between an address's owners.
func (w *world) checkExplanation(s *stream) {
	if s.forged || s.answers || s.to.Addr() == broadcast || s.receiver == unnamed || w.judge(s) == either {
		return
	}
	var explanation struct {
		Verdict string
		Differs bool `json:"switch_differs"`
	}
	output, _ := w.fwctl("explain -o json --from %s --to %s --protocol udp --port %d", s.from.Addr(), s.to.Addr(), s.to.Port())
	if json.Unmarshal([]byte(output), &explanation) != nil || explanation.Differs || allowIf(explanation.Verdict == "allow") != w.judge(s) {
		w.T.Fatalf("explain is wrong about %s: %s", s, output)
	}
}

type logLine struct {
	Time                               time.Time
	Port, Direction, Verdict, Protocol string
	Source, Destination                netip.Addr
	SourcePort                         uint16 `json:"source_port"`
	DestinationPort                    uint16 `json:"destination_port"`
}

// checkLog wants a new line. Every policy drops some of the streams.
func (w *world) checkLog(since time.Time) {
	w.within("the log has a drop", func() error {
		text, err := os.ReadFile(w.logPath())
		for data := range bytes.Lines(text) {
			var line logLine
			if json.Unmarshal(data, &line) != nil || !line.Source.IsValid() || slices.Contains(learnerNames, line.Port) || line.Port == "browser" { // Half a line, a count, or no stream's.
				continue
			}
			if problem := w.faultIn(line); problem != "" {
				w.T.Fatalf("the log has the wrong %s: %s", problem, data)
			}
			if line.Time.After(since) {
				return os.Truncate(w.logPath(), 0)
			}
		}
		return cmp.Or(err, errors.New("it has none"))
	})
}

func (w *world) faultIn(line logLine) string {
	from, to := netip.AddrPortFrom(line.Source, line.SourcePort), netip.AddrPortFrom(line.Destination, line.DestinationPort)
	i := slices.IndexFunc(w.streams, func(s *stream) bool { return s.from == from && s.to == to })
	switch {
	case i < 0 && slices.ContainsFunc(w.streams, func(s *stream) bool { return s.answers && s.from == to && s.to == from }):
		return "" // The question that such a stream answers.
	case i < 0 || line.Protocol != "udp":
		return "packet"
	case line.Time.Before(w.born) || line.Time.After(time.Now()):
		return "time"
	case line.Port != map[string]string{"ingress": guestName(w.streams[i].receiver), "egress": guestName(w.streams[i].sender)}[line.Direction]:
		return "port"
	case line.Verdict != "drop":
		return "verdict"
	}
	return ""
}
