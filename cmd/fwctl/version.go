package main

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// version is set by the Makefile.
var version string

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			platform := runtime.GOOS + "/" + runtime.GOARCH
			return a.print(map[string]string{"version": buildVersion(), "go": runtime.Version(), "platform": platform}, func(out page) {
				out.linef("fwctl %s (%s, %s)", buildVersion(), runtime.Version(), platform)
			})
		},
	}
}

func manCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man DIR",
		Short:  "Write the man pages into a directory",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, dir []string) error {
			return doc.GenManTree(command.Root(), &doc.GenManHeader{Section: "8", Source: "ovsfw " + buildVersion(), Manual: "ovsfw"}, dir[0])
		},
	}
}
