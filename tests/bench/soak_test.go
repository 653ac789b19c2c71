package bench

import (
	"errors"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/caddy-mcpgate/mcpgate/tests/harness"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "the length of the soak")

const (
	soakSamples      = 10
	reloadsPerSample = 12
	soakCallers      = 1000
)

// soaked is one Caddy under a mixed load.
type soaked struct {
	name    string
	caddy   *harness.Caddy
	traffic []traffic
	streams *tally
	samples []footprint
}

// traffic is one kind of request, sent over and over.
type traffic struct {
	name     string
	request  func(i int) harness.Request
	outcomes []string
	answers  *tally
}

// BenchmarkSoak loads a gate on memory and a gate on Redis, reloads them all the while, and fails if either grows.
func BenchmarkSoak(b *testing.B) {
	u := startUpstream(b)
	oauth, token := startIssuer(b)
	config := u.gated(anonymousTier + roomyTier + tightTier + oauth + "cache\n" + keyLines(soakCallers, "free") + harness.KeyLine("spent", "spent tight"))
	config.Global += behindProxy
	gates := []*soaked{startSoaked(b, "memory", config, token), startSoaked(b, "Redis", onRedis(b, config), token), {
		// The proxy alone shows what Caddy's reloads do by themselves.
		name: "no gate", caddy: harness.StartCaddy(b, u.proxied()), streams: newTally(),
		traffic: []traffic{{"calls", always(call), []string{served}, newTally()}},
	}}

	start := time.Now()
	for sample := range soakSamples {
		var stops []func()
		for _, g := range gates {
			stops = append(stops, g.load()...)
		}
		for _, stop := range stops {
			b.Cleanup(stop)
		}
		for reload := range reloadsPerSample {
			reloads := sample*reloadsPerSample + reload + 1
			for _, g := range gates {
				// A changed limit makes it another policy, and a counter must still carry over.
				next := g.caddy.Config
				next.Site = strings.Replace(next.Site, minuteLimit(reloads-1), minuteLimit(reloads), 1)
				g.caddy.Reload(b, next)
			}
			time.Sleep(time.Until(start.Add(*soakTime * time.Duration(reloads) / (soakSamples * reloadsPerSample))))
		}
		// Samples are taken at rest, so that requests in flight do not hide a slow leak.
		for _, stop := range stops {
			stop()
		}
		for _, g := range gates {
			g.samples = append(g.samples, measure(b, g.caddy))
		}
		fmt.Printf("sample %d of %d\n", sample+1, soakSamples)
	}
	for _, g := range gates {
		wantNoOutage(b, g.name, g.caddy.Process)
		g.report(b)
	}
}

func minuteLimit(reloads int) string { return fmt.Sprint(100000000+reloads, "/1m") }

func always(r harness.Request) func(int) harness.Request {
	return func(int) harness.Request { return r }
}

func startSoaked(t testing.TB, name string, config harness.Config, token string) *soaked {
	caddy := harness.StartCaddy(t, config)
	caddy.Send(t, call.Key("spent")).WantOK(t)
	return &soaked{name: name, caddy: caddy, streams: newTally(), traffic: []traffic{
		{"key lines", func(i int) harness.Request { return call.Key(key(i % soakCallers)) }, []string{served}, newTally()},
		{"an issued key", always(call.Key(caddy.CreateKey(t, "--account", "soak").Secret)), []string{served}, newTally()},
		{"a JWT", always(call.Key(token)), []string{served}, newTally()},
		{"a cached list", always(list.Key(key(0))), []string{served}, newTally()},
		{"keyless", func(i int) harness.Request { return fromAddress(call, i%soakCallers) }, []string{served, "429 rate_limited"}, newTally()},
		{"a spent key", always(call.Key("spent")), []string{"429 rate_limited"}, newTally()},
		{"bad keys", func(i int) harness.Request { return fromAddress(call.Key(harness.UnknownKey()), i%10) }, []string{"401 invalid_key", "429 too_many_failures"}, newTally()},
	}}
}

func (g *soaked) load() (stops []func()) {
	for _, kind := range g.traffic {
		stops = append(stops, every(5*time.Millisecond, func(i int) {
			// On a reload Caddy closes idle connections, and net/http sends a POST again only if it has this header.
			request := kind.request(i).With("Idempotency-Key", strconv.Itoa(i))
			kind.answers.record(func() (harness.Response, error) { return g.caddy.Try(request) })
		}))
	}
	// The latest streams stay open, each across a reload or two.
	var open [soakCallers / 10]*conn
	closeStream := func(i int) {
		if open[i] != nil {
			open[i].Close()
		}
	}
	stopStreams := every(100*time.Millisecond, func(i int) {
		closeStream(i % len(open))
		g.streams.record(func() (_ harness.Response, err error) {
			open[i%len(open)], err = openStream(g.caddy.Addr, key(i%soakCallers))
			if errors.Is(err, errStreamRefused) {
				return harness.Response{Reason: err.Error()}, nil
			}
			return harness.Response{Result: []byte(listenAnswer)}, err
		})
	})
	return append(stops, func() {
		stopStreams()
		for i := range open {
			closeStream(i)
		}
	})
}

func (g *soaked) report(t testing.TB) {
	answers := table{{g.name + ": traffic", "answers"}}
	for _, kind := range append(g.traffic, traffic{name: "listen streams", outcomes: []string{served}, answers: g.streams}) {
		answers.add(kind.name, kind.answers.String())
		kind.answers.want(t, g.name+", "+kind.name, quickly, append(kind.outcomes, noAnswer)...)
		// Caddy can drop a connection that arrives just as a reload closes the old listener.
		if lost := kind.answers.outcomes[noAnswer]; lost > soakSamples*reloadsPerSample/4 {
			t.Errorf("%s, %s: %d requests had no answer; the last error: %v", g.name, kind.name, lost, kind.answers.lastError)
		}
	}
	answers.print()

	growth := table{{g.name + ": reloads"}}
	for i := range g.samples {
		growth[0] = append(growth[0], strconv.Itoa((i+1)*reloadsPerSample))
	}
	for _, figure := range []struct {
		name  string
		of    func(footprint) float64
		slack float64
	}{
		{"live heap and stacks, MB", func(f footprint) float64 { return f.live }, 2},
		{"resident MB", func(f footprint) float64 { return f.resident }, 10},
		{"goroutines", func(f footprint) float64 { return float64(f.goroutines) }, 20},
		{"open files", func(f footprint) float64 { return float64(f.files) }, 20},
	} {
		values := collect(g.samples, figure.of)
		row := []string{figure.name}
		for _, value := range values {
			row = append(row, fmt.Sprintf("%.4g", value))
		}
		growth.add(row...)
		// An unloaded config's proxy may keep idle connections for two minutes, so the first samples are still rising.
		if early, late := values[2:5].median(), values[soakSamples-3:].median(); late > 1.1*early+figure.slack {
			t.Errorf("%s, %s: grew from %.1f to %.1f", g.name, figure.name, early, late)
		}
	}
	growth.print()
}
