package limit

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"
)

// scanPage is how many keys one step of an operator's command looks at.
const scanPage = 1000

// entryTierOffset is where the tier starts in an entry of charge.lua.
const entryTierOffset = 32

// Usage implements [Limiter]. It scans Redis's keys, so its time grows with
// their number.
func (l *Redis) Usage(ctx context.Context, f Filter, _ ...Expected) ([]Usage, error) {
	return scanner(l.scan).usage(ctx, f)
}

func (l *Redis) scan(ctx context.Context, f Filter, wanted func(Subject) bool, yield func(Usage)) error {
	return l.eachPage(ctx, l.keys.counterPattern(f), func(ctx context.Context, keys []string) error {
		type pending struct {
			holder  Subject
			tallies []tally
			reply   *redis.Cmd
			last    *redis.StringCmd
		}
		var page []pending
		pipe := l.redis.Client().Pipeline()
		for _, key := range keys {
			holder, w, ok := l.keys.parseCounter(key)
			if !ok || !wanted(holder) {
				continue
			}
			tallies := []tally{{window: &w}}
			args, _ := l.keys.scriptArgs(&Charge{Subject: holder}, tallies, receipt{})
			if len(page) == 0 { // a page is one server's, and this loads the script there
				args[0], args[1] = "eval", chargeSource
			}
			page = append(page, pending{holder, tallies, pipe.Do(ctx, args...), pipe.LIndex(ctx, key, -1)})
		}
		if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		for _, p := range page {
			reply, err := p.reply.Text()
			if err == nil {
				_, err = readReply(reply, p.tallies)
			}
			if err != nil {
				return err
			}
			if t, last := p.tallies[0], p.last.Val(); t.spent > 0 && len(last) >= entryTierOffset {
				yield(labelOf(t.window, last[entryTierOffset:]).usage(p.holder, t.spent, t.reset))
			}
		}
		return nil
	})
}

// Reset implements [Limiter]. Other instances may go on refusing the caller for
// a quarter of a second.
func (l *Redis) Reset(ctx context.Context, f Filter, _ ...Expected) (dropped int, err error) {
	if _, err := l.local.Reset(ctx, f); err != nil {
		return 0, err
	}
	defer l.refusals.forgetAll()
	err = l.eachPage(ctx, l.keys.counterPattern(f), func(ctx context.Context, keys []string) error {
		deleted, err := l.delete(ctx, slices.DeleteFunc(keys, func(key string) bool {
			holder, _, ok := l.keys.parseCounter(key)
			return !ok || !f.covers(holder)
		}))
		dropped += deleted
		return err
	})
	if err == nil && f.Addr.IsValid() {
		err = l.eachPage(ctx, l.keys.guessesPattern(f), func(ctx context.Context, keys []string) error {
			_, err := l.delete(ctx, keys)
			return err
		})
	}
	return dropped, err
}

// delete takes one key a command, since they may be in different Cluster slots.
func (l *Redis) delete(ctx context.Context, keys []string) (deleted int, err error) {
	pipe := l.redis.Client().Pipeline()
	for _, key := range keys {
		pipe.Del(ctx, key)
	}
	replies, err := pipe.Exec(ctx)
	for _, reply := range replies {
		deleted += int(reply.(*redis.IntCmd).Val())
	}
	return deleted, err
}

// eachPage calls fn with the keys that match, a page at a time and never
// concurrently. Each page has the time of an operator's command.
func (l *Redis) eachPage(ctx context.Context, pattern string, fn func(context.Context, []string) error) error {
	var turn sync.Mutex
	return l.redis.ForEachMaster(ctx, func(ctx context.Context, node redis.Cmdable) error {
		turn.Lock()
		defer turn.Unlock()
		for cursor := uint64(0); ; {
			err := l.redis.DoSlow(ctx, func(ctx context.Context) (err error) {
				var keys []string
				if keys, cursor, err = node.Scan(ctx, cursor, pattern, scanPage).Result(); err != nil {
					return err
				}
				return fn(ctx, keys)
			})
			if err != nil || cursor == 0 {
				return err
			}
		}
	})
}
