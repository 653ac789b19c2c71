package limit

import (
	_ "embed"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/redis/go-redis/v9"
)

var (
	//go:embed charge.lua
	chargeSource string
	chargeHash   any = redis.NewScript(chargeSource).Hash() // boxed once, not for each command
)

// A counter's roles in charge.lua.
const (
	roleWatched = iota
	roleEnforced
	roleRefunded
)

// scriptArgs returns the command that makes a charge or, given its receipt, the
// refund. Numbers is one of the arguments, and starts with the count of charges.
func (k keyspace) scriptArgs(c *Charge, tallies []tally, refund receipt) (args []any, numbers []byte) {
	args = append(make([]any, 0, 5+len(tallies)), "evalsha", chargeHash, len(tallies))
	numbers = appendNumbers(make([]byte, 0, 8*(3+3*len(tallies))), 1, c.Cost, int64(refund.at))
	for i, t := range tallies {
		var role int64 = roleWatched
		if refund.counters&(1<<i) != 0 {
			role = roleRefunded
		} else if !t.window.DryRun {
			role = roleEnforced
		}
		args = append(args, k.counter(c.Subject.Holder(t.window), t.window))
		numbers = appendNumbers(numbers, int64(toMicros(t.window.Span)), t.window.Units, role)
	}
	return append(args, numbers, c.Tier), numbers
}

// Numbers travel as Lua holds them, which spares Redis parsing and printing.
func appendNumbers(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, math.Float64bits(float64(n)))
	}
	return b
}

func numberAt(packed string, index int) int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(packed[8*index : 8*index+8]))))
}

// readReply fills the tallies, and returns the time of the charge.
func readReply(reply string, tallies []tally) (at micros, err error) {
	if want := 8 * (1 + 4*len(tallies)); len(reply) != want {
		return 0, fmt.Errorf("redis answered a charge with %d bytes instead of %d", len(reply), want)
	}
	for i := range tallies {
		t, numbers := &tallies[i], reply[8*(1+4*i):]
		t.taken, t.spent = numberAt(numbers, 0), numberAt(numbers, 1)
		t.reset, t.wait = micros(numberAt(numbers, 2)), micros(numberAt(numbers, 3))
	}
	return micros(numberAt(reply, 0)), nil
}
