// Protocols serves the probes that src/bin/pod.rs cannot. Its one argument is https, grpc or tcp.
package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"log"
	"net"
	"net/http"
	"os"
	"syscall"
	"time"
)

// While this file exists, probes time out.
const stallFile = "/control/stall"

func stalled() bool {
	_, err := os.Stat(stallFile)
	return err == nil
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func answer(http.ResponseWriter, *http.Request) {
	if stalled() {
		time.Sleep(2 * time.Second)
	}
}

func serveHTTPS() error {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	server := http.Server{Addr: ":8443", Handler: http.HandlerFunc(answer), TLSConfig: &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
	}}
	return server.ListenAndServeTLS("", "")
}

func serveGRPC() error {
	check := func(writer http.ResponseWriter, request *http.Request) {
		answer(writer, request)
		writer.Header().Set("Content-Type", "application/grpc")
		writer.Header().Set("Trailer", "Grpc-Status")
		// One uncompressed message of 2 bytes: status = SERVING.
		writer.Write([]byte{0, 0, 0, 0, 2, 8, 1})
		writer.Header().Set("Grpc-Status", "0")
	}
	server := http.Server{Addr: ":9090", Handler: http.HandlerFunc(check), Protocols: &http.Protocols{}}
	server.Protocols.SetUnencryptedHTTP2(true)
	return server.ListenAndServe()
}

// The kernel answers a TCP probe, so only a full accept queue makes one late.
func serveTCP() error {
	listener := must(net.ListenTCP("tcp", &net.TCPAddr{Port: 7070}))
	var err error
	// Listening again is the only way to choose Go's backlog. This one holds one connection.
	must(listener.SyscallConn()).Control(func(fd uintptr) { err = syscall.Listen(int(fd), 0) })
	for err == nil {
		must(listener.Accept()).Close()
		for stalled() {
			time.Sleep(250 * time.Millisecond)
		}
	}
	return err
}

func main() {
	servers := map[string]func() error{"https": serveHTTPS, "grpc": serveGRPC, "tcp": serveTCP}
	log.Fatal(servers[os.Args[1]]())
}
