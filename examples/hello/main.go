// Command hello is the README's first program.
package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/standard"
)

var dns = standard.New("dns", 2*time.Second) // one for each dependency

func main() {
	ips, err := resilience.Execute(context.Background(), func(ctx context.Context) ([]net.IP, error) {
		return net.DefaultResolver.LookupIP(ctx, "ip4", "localhost")
	}, dns)
	fmt.Println(ips, err) // [127.0.0.1] <nil>
}
