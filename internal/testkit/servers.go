package testkit

import (
	"fmt"
	"os"
	"strings"
)

// ServerAddress returns the host and port of a server that scripts/databases has
// started, such as "redis". It is empty, and so cannot be dialled, if there is none.
func ServerAddress(name string) string {
	address, _ := os.ReadFile(fmt.Sprintf("/tmp/resilience-databases-%d/%s.address", os.Geteuid(), name))
	return strings.TrimSpace(string(address))
}
