package policyfile

import _ "embed"

//go:embed schema.json
var schema string

// Schema returns the JSON Schema of a policy file. It is for editors: [Parse] checks more, and
// also accepts keywords in any letter case.
func Schema() string { return schema }
