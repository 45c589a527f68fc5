package migrate

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"github.com/ovsfw/ovsfw/firewall/policy"
)

// maxSize is far above any domain's description.
const maxSize = 4 << 20

// Domain is a VM.
type Domain struct {
	Name string `xml:"name"`
	// UUID is safe to use in a file's name.
	UUID  string `xml:"uuid"`
	Disks []struct {
		Device string `xml:"device,attr"`
		Source struct {
			File string `xml:"file,attr"`
		} `xml:"source"`
	} `xml:"devices>disk"`
	NICs []NIC `xml:"devices>interface"`
}

// NIC is one of a domain's interfaces.
type NIC struct {
	MAC struct {
		Address policy.MAC `xml:"address,attr"`
	} `xml:"mac"`
	Source struct {
		// Bridge is empty for some kinds, such as vhost-user.
		Bridge string `xml:"bridge,attr"`
	} `xml:"source"`
}

var uuid = regexp.MustCompile(`^[0-9a-f-]{36}$`)

// ParseDomain reads a domain, as libvirt hands it to a hook.
func ParseDomain(in io.Reader) (*Domain, error) {
	var d Domain
	if err := xml.NewDecoder(io.LimitReader(in, maxSize)).Decode(&d); err != nil {
		return nil, fmt.Errorf("cannot read the domain's XML: %w", err)
	}
	if !uuid.MatchString(d.UUID) {
		return nil, fmt.Errorf("the domain's XML has %.40q for a UUID", d.UUID)
	}
	return &d, nil
}

// DiskDir is the directory of the first disk that is a file, or empty.
func (d *Domain) DiskDir() string {
	for _, disk := range d.Disks {
		if (disk.Device == "disk" || disk.Device == "") && filepath.IsAbs(disk.Source.File) {
			return filepath.Dir(disk.Source.File)
		}
	}
	return ""
}

// LibvirtStatusDir is where libvirt keeps the state of each running domain.
const LibvirtStatusDir = "/run/libvirt/qemu"

type status struct {
	Job struct {
		Async string `xml:"async,attr"`
	} `xml:"job"`
	Domain Domain `xml:"domain"`
}

// running returns the status files that have some text in them. It leaves out what it cannot read.
func running(statusDir, text string) (found []status) {
	files, _ := filepath.Glob(filepath.Join(statusDir, "*.xml"))
	for _, file := range files {
		var s status
		data, err := os.ReadFile(file)
		if err == nil && bytes.Contains(data, []byte(text)) && xml.Unmarshal(data, &s) == nil && uuid.MatchString(s.Domain.UUID) {
			found = append(found, s)
		}
	}
	return found
}

// DomainNames returns the name of each running domain, by the MACs of its NICs.
func DomainNames(statusDir string) map[policy.MAC]string {
	names := map[policy.MAC]string{}
	for _, s := range running(statusDir, "") {
		for _, nic := range s.Domain.NICs {
			names[nic.MAC.Address] = s.Domain.Name
		}
	}
	return names
}

// Departing returns the domains that are migrating away.
func Departing(statusDir string) (domains []*Domain) {
	const job = "migration out"
	for _, s := range running(statusDir, job) {
		if s.Job.Async == job {
			domains = append(domains, &s.Domain)
		}
	}
	return domains
}
