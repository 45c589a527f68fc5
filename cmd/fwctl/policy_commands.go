package main

import "github.com/spf13/cobra"

func (a *app) policyCommands() []*cobra.Command {
	return []*cobra.Command{a.diffCommand(), a.suggestCommand()}
}
