package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/ovsfw/ovsfw/firewall/policyfile"
	"github.com/ovsfw/ovsfw/firewall/policyfile/proxmox"
	"github.com/ovsfw/ovsfw/openstack"
)

func (a *app) importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE... | --proxmox DIR",
		Short: "Write a policy file from saved OpenStack output, or from Proxmox's firewall",
		Long: `Write a policy file to standard output, from the JSON or YAML of
"openstack security group show", "port show" and "address group show", or from
replies of Neutron's API. "-", or no FILE at all, is standard input.

With --proxmox it reads a copy of /etc/pve, for the NICs on --bridge. Whatever is
not carried over as it was is named with its file and line, on standard error and
at the top of the policy.`,
		Example: "  openstack security group show web -f json > web.json\n  openstack port show web1 -f json > web1.json\n  fwctl import web.json web1.json > policy.yaml\n  fwctl import --proxmox /etc/pve --bridge vmbr0 > policy.yaml",
	}
	more := command.Flags().StringArrayP("file", "f", nil, "a `FILE` to import, as an argument is")
	pve := command.Flags().String("proxmox", "", "import the firewall in `DIR`, which is /etc/pve or a copy of it")
	_ = command.MarkFlagDirname("proxmox")
	command.RunE = func(_ *cobra.Command, names []string) error {
		names = append(names, *more...)
		switch {
		case *pve != "" && len(names) > 0:
			return usagef("--proxmox takes one directory, and no FILE")
		case *pve != "":
			return a.importProxmox(*pve)
		case len(names) == 0:
			names = []string{"-"}
		}
		var importer openstack.Importer
		for _, name := range names {
			data, err := policyfile.ReadInput(name)
			if err != nil {
				return usageError{error: err}
			}
			importer.Add(name, data)
		}
		p, err := importer.Policy()
		if err != nil {
			return usageError{err, true}
		}
		return a.printPolicy(p, "")
	}
	return command
}

func (a *app) importProxmox(directory string) error {
	if _, err := os.Stat(directory); err != nil {
		return usageError{error: err}
	}
	p, err := proxmox.Import(os.DirFS(directory), a.config.Bridge)
	if err != nil {
		return usagef("%s: %w", directory, err)
	}
	return a.printPolicy(p, asComment(append([]string{"Imported from Proxmox's firewall, for bridge " + a.config.Bridge + ". What is not as it was:"}, p.Notices...)))
}
