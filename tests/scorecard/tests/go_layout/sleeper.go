// Sleeper is about the least that has a runtime to look into.
package main

import "time"

// A library that wants a goroutine's id declares its own copy of g, which may be out of date.
type g struct {
	goid         uint64
	atomicstatus uint32
	waitreason   uint8
}

var kept any

func main() {
	kept = new(g)
	time.Sleep(time.Millisecond)
}
