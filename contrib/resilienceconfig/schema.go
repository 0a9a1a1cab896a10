package resilienceconfig

import _ "embed"

//go:embed schema.json
var schema string

// Schema returns the JSON Schema of the file, with which editors complete and
// check it. Unlike [Parse], it cannot compare two values, such as a backoff's base
// and limit.
func Schema() string { return schema }
