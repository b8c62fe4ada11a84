// Server is a net/http server that runs the steps in its environment (docs/scorecard.md).
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

var (
	roundsPerMs int
	sink        uint64
)

//go:noinline
func compute(rounds int) {
	state := uint64(1)
	for range rounds {
		state = state*6364136223846793005 + 1
	}
	if state == 0 {
		sink = state
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// Goroutines change threads, so no clock gives one's CPU time. Work is counted in rounds instead.
func calibrate() {
	const rounds = 30_000_000
	start := cpuTime()
	compute(rounds)
	roundsPerMs = int(rounds * time.Millisecond / (cpuTime() - start))
}

// Returns the status, or 0 if it gave up because the client had gone.
func run(request context.Context, steps string) int {
	status, watched, cleanUpMs := http.StatusOK, context.Background(), 0
	for _, step := range strings.Fields(steps) {
		name, text, _ := strings.Cut(step, ":")
		number, _ := strconv.Atoi(text)
		switch name {
		case "cpu":
			for range number {
				if watched.Err() != nil && cleanUpMs > 0 {
					compute(cleanUpMs * roundsPerMs)
					return status
				} else if watched.Err() != nil {
					return 0
				}
				compute(roundsPerMs)
			}
		case "cleanup":
			cleanUpMs = number
		case "spin":
			for end := time.Now().Add(time.Duration(number) * time.Millisecond); time.Now().Before(end); {
			}
		case "watch":
			watched = request
		case "resolve":
			resolve(time.Duration(number) * time.Millisecond)
		case "sleep":
			time.Sleep(time.Duration(number) * time.Millisecond)
		case "call":
			status = get(&http.Client{}, "http://"+os.Getenv("PEER")+"/work", nil)
		case "forward":
			status = forward()
		case "trouble":
			if _, err := os.Stat("/control/trouble"); err == nil {
				time.Sleep(time.Duration(number) * time.Millisecond)
			}
		case "status":
			status = number
		case "query":
			query()
		default:
			log.Fatalf("unknown step %q", step)
		}
	}
	return status
}

// Asks for the address of "db", and once more if no answer comes.
func resolve(retry time.Duration) {
	server, err := net.Dial("udp", os.Getenv("NAMESERVER")+":53")
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	query := []byte{byte(rand.Int()), byte(rand.Int()), 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, 'd', 'b', 0, 0, 1, 0, 1}
	for range 2 {
		server.Write(query)
		server.SetReadDeadline(time.Now().Add(retry))
		if _, err := server.Read(make([]byte, 512)); err == nil {
			return
		}
	}
}

func get(client *http.Client, url string, header http.Header) int {
	request, err := http.NewRequest("GET", url, nil)
	if err != nil {
		log.Fatal(err)
	}
	maps.Copy(request.Header, header)
	response, err := client.Do(request)
	if err != nil {
		return http.StatusInternalServerError
	}
	defer response.Body.Close()
	io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// Asks as a database's driver does, on the handler's own goroutine.
func query() {
	peer, err := net.Dial("tcp", os.Getenv("PEER"))
	if err != nil {
		log.Fatal(err)
	}
	defer peer.Close()
	io.WriteString(peer, "GET /work HTTP/1.0\r\n\r\n")
	io.Copy(io.Discard, peer)
}

// Probes the application as Istio's agent does: from 127.0.0.6, with kubelet's linger and timeout.
func forward() int {
	dialer := net.Dialer{
		LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 6)},
		Control: func(_, _ string, raw syscall.RawConn) error {
			return raw.Control(func(fd uintptr) {
				linger := syscall.Linger{Onoff: 1, Linger: 1}
				syscall.SetsockoptLinger(int(fd), syscall.SOL_SOCKET, syscall.SO_LINGER, &linger)
			})
		},
	}
	transport := http.Transport{DialContext: dialer.DialContext, DisableKeepAlives: true}
	client := http.Client{Timeout: time.Second, Transport: &transport}
	header := http.Header{"User-Agent": {"kube-probe/1.34"}, "Accept": {"*/*"}}
	return get(&client, "http://"+os.Getenv("PEER")+"/healthz", header)
}

func handler(steps string) http.HandlerFunc {
	return func(reply http.ResponseWriter, request *http.Request) {
		if status := run(request.Context(), steps); status != 0 {
			reply.WriteHeader(status)
			io.WriteString(reply, "ok")
		}
	}
}

func grpcCheck(reply http.ResponseWriter, request *http.Request) {
	io.Copy(io.Discard, request.Body)
	run(request.Context(), os.Getenv("HEALTH"))
	reply.Header().Set("Content-Type", "application/grpc")
	reply.Write([]byte{0, 0, 0, 0, 2, 8, 1})
	reply.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

// Accepts a connection only once the one before it has been closed.
type oneSlot struct {
	net.Listener
	taken chan struct{}
}

type slotHolder struct {
	net.Conn
	free func()
}

func (slot oneSlot) Accept() (net.Conn, error) {
	slot.taken <- struct{}{}
	conn, err := slot.Listener.Accept()
	return slotHolder{conn, sync.OnceFunc(func() { <-slot.taken })}, err
}

func (holder slotHolder) Close() error {
	defer holder.free()
	return holder.Conn.Close()
}

func job(steps string) {
	for steps != "" {
		if _, err := os.Stat(os.Getenv("DIR") + "/trouble"); err == nil {
			run(context.Background(), steps)
		} else {
			time.Sleep(200 * time.Millisecond)
		}
	}
}

func main() {
	go func() {
		io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}()
	calibrate()
	run(context.Background(), os.Getenv("STARTUP"))
	http.Handle("/", handler(os.Getenv("HEALTH")))
	http.Handle("/ping", handler(""))
	http.Handle("/work", handler(os.Getenv("WORK")))
	http.HandleFunc("/grpc.health.v1.Health/Check", grpcCheck)

	server := http.Server{Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0)}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetHTTP2(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener, err := net.Listen("tcp", ":"+os.Getenv("PORT"))
	if err != nil {
		log.Fatal(err)
	}
	if os.Getenv("ONE_SLOT") != "" {
		listener = oneSlot{listener, make(chan struct{}, 1)}
	}
	go job(os.Getenv("JOB"))
	fmt.Println("ready")
	if pem := os.Getenv("PEM"); pem != "" {
		log.Fatal(server.ServeTLS(listener, pem, pem))
	}
	log.Fatal(server.Serve(listener))
}
