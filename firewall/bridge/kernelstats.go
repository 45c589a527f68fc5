package bridge

import (
	"errors"
	"fmt"

	"github.com/digitalocean/go-openvswitch/ovsnl"
)

// kernelDatapath is the one datapath that ovs-vswitchd makes in the kernel, for all of its bridges.
const kernelDatapath = "ovs-system"

// KernelStats returns the counters of the kernel's datapath.
func KernelStats() (ovsnl.DatapathStats, error) {
	client, err := ovsnl.New()
	if err != nil {
		return ovsnl.DatapathStats{}, fmt.Errorf("cannot reach the kernel's datapath: %w", err)
	}
	defer client.Close()
	datapaths, err := client.Datapath.List()
	if err != nil {
		return ovsnl.DatapathStats{}, fmt.Errorf("cannot list the kernel's datapaths: %w", err)
	}
	for _, datapath := range datapaths {
		if datapath.Name == kernelDatapath {
			return datapath.Stats, nil
		}
	}
	return ovsnl.DatapathStats{}, errors.New("this network namespace has no kernel datapath " + kernelDatapath)
}
