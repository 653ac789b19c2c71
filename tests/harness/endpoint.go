package harness

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// Endpoint is a plain HTTP server on loopback.
type Endpoint struct {
	Addr string // host:port
	URL  string // http://host:port
}

// At returns the Endpoint at host:port.
func At(addr string) Endpoint { return Endpoint{Addr: addr, URL: "http://" + addr} }

// Port returns the port alone.
func (e Endpoint) Port() string { return e.Addr[strings.LastIndex(e.Addr, ":")+1:] }

// Send sends a request and reads the whole response.
func (e Endpoint) Send(t testing.TB, r Request) Response {
	t.Helper()
	response, err := e.Try(r)
	Must(t, err)
	return response
}

// Try is Send for other goroutines, and for requests that may fail.
func (e Endpoint) Try(r Request) (Response, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	response, err := e.Do(ctx, r)
	if err != nil {
		return Response{}, err
	}
	return ReadResponse(response)
}

// Do sends a request and leaves the body unread. It follows no redirect and asks for no compression.
func (e Endpoint) Do(ctx context.Context, r Request) (*http.Response, error) {
	var body io.Reader
	if r.Body != "" {
		body = strings.NewReader(r.Body)
	}
	request, err := http.NewRequestWithContext(ctx, r.Method, e.URL+r.Path, body)
	if err != nil {
		return nil, err
	}
	request.Header = r.Header.Clone()
	if host := r.Header.Get("Host"); host != "" {
		request.Host = host
	}
	return e.Transport(r.SourceIP).RoundTrip(request)
}

// route is the key of transports.
type route struct{ from, to string }

var transports sync.Map

// Transport returns the connection pool whose requests come from a loopback address, or from the usual one if ip is empty.
func (e Endpoint) Transport(ip string) *http.Transport {
	transport, ok := transports.Load(route{ip, e.Addr})
	if !ok {
		var dialer net.Dialer
		if ip != "" { // A bound port serves one connection a minute, so bursts would run out of them.
			dialer.LocalAddr = &net.TCPAddr{IP: net.ParseIP(ip)}
		}
		transport, _ = transports.LoadOrStore(route{ip, e.Addr}, &http.Transport{
			DialContext: dialer.DialContext, DisableCompression: true, MaxIdleConnsPerHost: 128, ExpectContinueTimeout: Patience,
		})
	}
	return transport.(*http.Transport)
}

func (e Endpoint) closeIdleConnections() {
	for key, transport := range transports.Range {
		if key.(route).to == e.Addr {
			transport.(*http.Transport).CloseIdleConnections()
		}
	}
}

// listeners counts the sockets that listen on the endpoint's port. Only Linux tells; elsewhere it is 0.
func (e Endpoint) listeners() (count int) {
	port, _ := strconv.Atoi(e.Port())
	listening := regexp.MustCompile(fmt.Sprintf(`:%04X 0+:0000 0A `, port))
	for _, table := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		sockets, _ := os.ReadFile(table)
		count += len(listening.FindAllIndex(sockets, -1))
	}
	return count
}
