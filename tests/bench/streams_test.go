package bench

import (
	"fmt"
	"strconv"
	"syscall"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

const (
	streamsMode    = "streams"
	wantedStreams  = 10_000
	streamCallers  = 1_000
	streamRounds   = 3
	filesOtherwise = 100 // that a process holds besides its streams
)

// BenchmarkStreams weighs a new Caddy with many idle listen streams, behind reverse_proxy alone and behind the gate with mcp_proxy.
func BenchmarkStreams(b *testing.B) {
	if !chosen(b, streamsMode) {
		return
	}
	var files syscall.Rlimit
	harness.Must(b, syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files))
	n := int(min(wantedStreams, (files.Max-filesOtherwise)/2))
	if n < wantedStreams {
		fmt.Printf("A stream takes two files, and `ulimit -Hn` is %d: opening %d streams, not %d.\n", files.Max, n, wantedStreams)
	}

	u := startUpstream(b)
	var stock, gate []footprint
	for range min(*rounds, streamRounds) {
		stock = append(stock, weighStreams(b, u.stock(), n))
		gate = append(gate, weighStreams(b, u.gated(roomyTier+keyLines(streamCallers, "free")), n))
	}

	report := table{{strconv.Itoa(n) + " idle listen streams", "stock", "gate", "× stock", "< 1"}}
	row := func(name string, figure func(footprint) float64) {
		ratios := collect(gate, figure).over(collect(stock, figure))
		report.add(name, collect(stock, figure).spread(0), collect(gate, figure).spread(0), ratios.spread(3), verdict(ratios.median() < 1))
	}
	row("resident MB", func(f footprint) float64 { return f.resident })
	row("live heap and stacks, MB", func(f footprint) float64 { return f.live })
	report.print()
}

func weighStreams(t testing.TB, config harness.Config, n int) footprint {
	caddy := harness.StartCaddy(t, config)
	streams := make([]*conn, n)
	var opening errgroup.Group
	opening.SetLimit(connections)
	for i := range streams {
		opening.Go(func() (err error) {
			streams[i], err = openStream(caddy.Addr, key(i%streamCallers))
			return err
		})
	}
	harness.Must(t, opening.Wait())
	f := measure(t, caddy)
	if f.files < 2*n {
		t.Fatalf("Caddy holds %d files, too few for %d open streams", f.files, n)
	}
	caddy.Kill(t)
	for _, stream := range streams {
		stream.Close()
	}
	return f
}
