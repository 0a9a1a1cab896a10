package hedge_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/hedge"
)

func Example() {
	var requests atomic.Int64
	lookUp := func(ctx context.Context) (string, error) {
		if requests.Add(1) == 1 { // this replica has stalled
			<-ctx.Done()
			return "", ctx.Err()
		}
		return "the second replica's answer", nil
	}

	fmt.Println(resilience.Execute(context.Background(), lookUp, hedge.New(5*time.Millisecond)))
	// Output: the second replica's answer <nil>
}
