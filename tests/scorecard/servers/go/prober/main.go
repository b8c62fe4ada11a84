// Prober sends one probe as kubelet does for each line of input, and prints the result as JSON.
package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

var (
	kind      = flag.String("kind", "http", "http, https, tcp or grpc")
	address   = flag.String("address", "", "host:port")
	path      = flag.String("path", "/healthz", "for http and https")
	userAgent = flag.String("user-agent", "kube-probe/1.34", "for http and https")
	timeout   = flag.Duration("timeout", time.Second, "timeoutSeconds")
	readLate  = flag.Duration("read-late", 0, "stall before each read, as a starved kubelet does")
)

var (
	errStatus    = errors.New("bad status")
	errRedirects = errors.New("stopped after 10 redirects")
)

type attempt struct {
	StartNs int64  `json:"start_ns"`
	Outcome string `json:"outcome"`
	TookNs  int64  `json:"took_ns"`
}

type lateConn struct{ net.Conn }

func (conn lateConn) Read(buffer []byte) (int, error) {
	time.Sleep(*readLate)
	return conn.Conn.Read(buffer)
}

// The dialer has no timeout of its own, so an HTTP dial can outlive its probe.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			linger := syscall.Linger{Onoff: 1, Linger: 1}
			syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &linger)
		})
	}}
	conn, err := dialer.DialContext(ctx, network, address)
	if err == nil && *readLate > 0 {
		return lateConn{conn}, nil
	}
	return conn, err
}

var transport = &http.Transport{
	DialContext:         dial,
	DisableCompression:  true,
	DisableKeepAlives:   true,
	ForceAttemptHTTP2:   true,
	TLSClientConfig:     &tls.Config{InsecureSkipVerify: true},
	TLSHandshakeTimeout: 10 * time.Second,
}

func followLocal(request *http.Request, via []*http.Request) error {
	if request.URL.Hostname() != via[0].URL.Hostname() {
		return http.ErrUseLastResponse
	}
	if len(via) >= 10 {
		return errRedirects
	}
	return nil
}

func probeHTTP() error {
	request, err := http.NewRequest("GET", *kind+"://"+*address+*path, nil)
	if err != nil {
		return err
	}
	request.Header.Set("User-Agent", *userAgent)
	request.Header.Set("Accept", "*/*")
	client := http.Client{Timeout: *timeout, Transport: transport, CheckRedirect: followLocal}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if _, err := io.ReadAll(io.LimitReader(response.Body, 10<<10)); err != nil {
		return err
	}
	if response.StatusCode < 200 || response.StatusCode >= 400 {
		return errStatus
	}
	return nil
}

func probe() error {
	if *kind == "http" || *kind == "https" {
		return probeHTTP()
	}
	deadline := time.Now().Add(*timeout)
	ctx, cancel := context.WithDeadline(context.Background(), deadline)
	defer cancel()
	conn, err := dial(ctx, "tcp", *address)
	if err != nil {
		return err
	}
	defer conn.Close()
	if *kind == "grpc" {
		conn.SetReadDeadline(deadline)
		return checkHealth(conn)
	}
	return nil
}

func outcome(err error) string {
	var network net.Error
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, errStatus):
		return "bad_status"
	case errors.Is(err, errRedirects):
		return "failed"
	case errors.Is(err, syscall.ECONNREFUSED):
		return "refused"
	case errors.As(err, &network) && network.Timeout():
		return "timeout"
	case errors.Is(err, syscall.ECONNRESET), errors.Is(err, io.EOF):
		return "reset"
	}
	fmt.Fprintln(os.Stderr, "prober:", err)
	return "unknown"
}

func main() {
	flag.Parse()
	fmt.Println("ready")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		start := time.Now()
		result := outcome(probe())
		json.NewEncoder(os.Stdout).Encode(attempt{start.UnixNano(), result, time.Since(start).Nanoseconds()})
	}
}
