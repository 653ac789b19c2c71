package fleet

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// Send runs commands for a request, and returns the first error other than
// [redis.Nil]. The commands must be safe to run twice.
func (r *Redis) Send(commands ...redis.Cmder) error {
	return r.Do(context.Background(), func(ctx context.Context) error {
		pipe := r.client.Pipeline()
		for _, command := range commands {
			_ = pipe.Process(ctx, command) // it only queues
		}
		_, _ = pipe.Exec(ctx) // each command holds its own error
		for _, command := range commands {
			if err := command.Err(); err != nil && !errors.Is(err, redis.Nil) {
				return err
			}
		}
		return nil
	})
}
