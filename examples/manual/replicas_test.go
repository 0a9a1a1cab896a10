package manual_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/balance"
	"github.com/resilience/resilience/resiliencesql"
	"github.com/resilience/resilience/standard"
	"github.com/resilience/resilience/timeout"
)

func openReplica() *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	if err == nil {
		db.SetMaxOpenConns(1) // each connection has a memory of its own
		_, err = db.Exec("CREATE TABLE users (id, name); INSERT INTO users VALUES (1, 'Ada')")
	}
	if err != nil {
		log.Fatal(err)
	}
	return db
}

func Example_readReplicas() {
	ctx, id, a, b, c := context.Background(), 1, openReplica(), openReplica(), openReplica()
	defer func() { _ = errors.Join(a.Close(), b.Close(), c.Close()) }()

	replicas := balance.New([]*sql.DB{a, b, c})
	reads := standard.New("users", time.Second, resilience.WithPolicies(replicas))

	name, err := resiliencesql.Read(ctx, func(ctx context.Context) (name string, err error) {
		err = replicas.Endpoint(ctx).QueryRowContext(ctx, "SELECT name FROM users WHERE id = ?", id).Scan(&name)
		return name, err
	}, reads)

	fmt.Println(name, err)
	// Output: Ada <nil>
}

// A Geocoder is a user's interface over two providers.
type Geocoder interface {
	Locate(ctx context.Context, address string) (string, error)
}

type geocoder struct{ place string }

func (g geocoder) Locate(ctx context.Context, _ string) (string, error) {
	if g.place == "" {
		<-ctx.Done()
	}
	return g.place, ctx.Err()
}

func TestFailoverFromAProviderThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, address, preferred, spare := t.Context(), "1 Rue de Rivoli", geocoder{}, geocoder{"Paris"}

		providers := balance.New([]Geocoder{preferred, spare}, balance.WithFailover())
		maps := standard.New("maps", 5*time.Second, resilience.WithPolicies(
			providers,
			timeout.New(2*time.Second), // leaves time for the spare if the first hangs
		))

		place, err := resilience.Execute(ctx, func(ctx context.Context) (string, error) {
			return providers.Endpoint(ctx).Locate(ctx, address)
		}, maps)

		if place != "Paris" {
			t.Errorf("got %q, %v", place, err)
		}
	})
}

var resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
} = net.DefaultResolver

func lookUp(ctx context.Context, host string) (origins []string, err error) {
	ips, err := resolver.LookupNetIP(ctx, "ip", host)
	for _, ip := range ips {
		origins = append(origins, "http://"+netip.AddrPortFrom(ip.Unmap(), 8080).String())
	}
	return origins, err
}

func keepFresh(ctx context.Context, replicas *balance.Balancer[string], host string) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Second) {
		origins, err := lookUp(ctx, host)
		if err == nil {
			err = replicas.SetEndpoints(origins)
		}
		if err != nil {
			slog.Warn("keeping the old endpoints", "error", err)
		}
	}
}

// A fakeDNS gives its answers in turn, and then fails.
type fakeDNS []string

func (f *fakeDNS) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	if len(*f) == 0 {
		return nil, errors.New("no such host")
	}
	ip := netip.MustParseAddr((*f)[0])
	*f = (*f)[1:]
	return []netip.Addr{ip}, nil
}

func TestEndpointsFollowDNSAndSurviveItsFailure(t *testing.T) {
	resolver = &fakeDNS{"10.0.0.1", "fd00::2"}
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		origins, _ := lookUp(ctx, "users")
		replicas := balance.New(origins)
		keepFresh(ctx, replicas, "users")
		if got := replicas.Snapshot(); len(got) != 1 || got[0].Label != "http://[fd00::2]:8080" {
			t.Errorf("got %+v", got)
		}
	})
}
