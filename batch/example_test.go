package batch_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"slices"
	"time"

	"github.com/resilience/resilience"
	"github.com/resilience/resilience/batch"
	"github.com/resilience/resilience/standard"
)

var errNoUser = errors.New("no such user")

func fetchScore(_ context.Context, id int) (int, error) {
	if id == 3 {
		return 0, resilience.Expected(errNoUser)
	}
	return 10 * id, nil
}

// A table stands for a database that has the results so far.
type table map[int]int

func (t table) save(id, score int) error { t[id] = score; return nil }

func (t table) unscored() iter.Seq[int] {
	return slices.Values(slices.DeleteFunc([]int{1, 2, 3, 4}, func(id int) bool { return t[id] != 0 }))
}

// The input is the work that is left, so running the job again resumes it.
func ExampleEach() {
	ctx, users := context.Background(), table{1: 11}

	scores := standard.New("scores", 2*time.Second, resilience.WithLogger(slog.Default()))
	err := batch.Each(ctx, users.unscored(), fetchScore, func(id, score int, err error) error {
		if err != nil {
			log.Printf("user %d: %v", id, err)
			return nil // go on with the others
		}
		return users.save(id, score) // an error here stops the batch
	}, scores)

	fmt.Println(users, err)
	// Output: map[1:11 2:20 4:40] <nil>
}

func ExampleMap() {
	ctx, scores := context.Background(), standard.New("scores", 2*time.Second)

	values, err := batch.Map(ctx, []int{1, 2, 3}, fetchScore, scores)
	if failed, ok := errors.AsType[*batch.Error](err); ok {
		fmt.Println(values, failed.Items) // [10 20 0] [<nil> <nil> no such user]
	}
	// Output: [10 20 0] [<nil> <nil> no such user]
}
