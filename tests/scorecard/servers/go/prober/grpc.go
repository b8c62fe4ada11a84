package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"io"
	"net"
)

const (
	frameData     = 0
	frameHeaders  = 1
	frameReset    = 3
	frameSettings = 4
	frameGoAway   = 7

	flagEndStream  = 1
	flagAck        = 1
	flagEndHeaders = 4

	errorCancel = 8
)

// A length-prefixed HealthCheckResponse with the status SERVING.
var serving = []byte{0, 0, 0, 0, 2, 8, 1}

func frame(kind, flags byte, stream uint32, payload []byte) []byte {
	head := []byte{0, byte(len(payload) >> 8), byte(len(payload)), kind, flags}
	return append(binary.BigEndian.AppendUint32(head, stream), payload...)
}

// The call's headers as HPACK literals, then its empty message.
func call() []byte {
	var block []byte
	for _, field := range [][2]string{
		{":method", "POST"},
		{":scheme", "http"},
		{":path", "/grpc.health.v1.Health/Check"},
		{":authority", *address},
		{"content-type", "application/grpc"},
		{"user-agent", *userAgent + " grpc-go"},
		{"te", "trailers"},
	} {
		block = append(block, 0)
		for _, text := range field {
			block = append(append(block, byte(len(text))), text...)
		}
	}
	headers := frame(frameHeaders, flagEndHeaders, 1, block)
	return append(headers, frame(frameData, flagEndStream, 1, make([]byte, 5))...)
}

// Like grpc-go with a blocking dial, it calls only once the server's settings have come. A failed
// write shows up in the next read.
func checkHealth(conn net.Conn) error {
	conn.Write([]byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"))
	conn.Write(frame(frameSettings, 0, 0, nil))
	defer conn.Write(frame(frameGoAway, 0, 0, make([]byte, 8)))
	input, called, result := bufio.NewReader(conn), false, errStatus
	for {
		kind, flags, payload, err := readFrame(input)
		switch {
		case err != nil:
			if called {
				conn.Write(frame(frameReset, 0, 1, []byte{0, 0, 0, errorCancel}))
			}
			return err
		case kind == frameSettings && flags&flagAck == 0 && !called:
			called = true
			conn.Write(frame(frameSettings, flagAck, 0, nil))
			conn.Write(call())
		case kind == frameData && bytes.Equal(payload, serving):
			result = nil
		case kind == frameHeaders && flags&flagEndStream != 0:
			return result
		}
	}
}

func readFrame(input io.Reader) (kind, flags byte, payload []byte, err error) {
	var head [9]byte
	if _, err = io.ReadFull(input, head[:]); err != nil {
		return
	}
	payload = make([]byte, binary.BigEndian.Uint32(head[:4])>>8)
	_, err = io.ReadFull(input, payload)
	return head[3], head[4], payload, err
}
