// Loadgen calls a Dapr state API on loopback, checks every reply, and prints one line of JSON.
package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

// A client has one connection and one call in flight. Each method prepares a call that can be repeated.
type client interface {
	get(key string, size int) func() (etag string)
	save(key string, value []byte, etag string) func()
	bulkGet(keys []string, size int) func()
	transact(keys []string, value []byte) func()
}

var (
	protocol    = flag.String("protocol", "http", "http or grpc")
	port        = flag.Int("port", 3500, "")
	store       = flag.String("store", "store", "")
	operation   = flag.String("operation", "get", "get, save, order, conditional, bulk or transaction")
	size        = flag.Int("size", 1000, "bytes in a value")
	connections = flag.Int("connections", 64, "")
	seconds     = flag.Float64("seconds", 1, "")
	rate        = flag.Int("rate", 0, "calls a second; 0 is as fast as replies come")
)

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}

func connect() client {
	link := must(net.Dial("tcp", fmt.Sprintf("127.0.0.1:%d", *port)))
	link.SetDeadline(time.Now().Add(time.Duration(*seconds+120) * time.Second))
	if *protocol == "grpc" {
		return newGRPC(link)
	}
	return newHTTP(link)
}

func keys(prefix string, count int) (names []string) {
	for number := range count {
		names = append(names, fmt.Sprintf("%s-%d", prefix, number))
	}
	return names
}

func prepare(through client, number int, value []byte) func() {
	key := fmt.Sprintf("key-%d", number)
	save, get := through.save(key, value, ""), through.get(key, len(value))
	switch *operation {
	case "get":
		save()
		return func() { get() }
	case "save":
		return save
	case "order": // each save changes the fields that an index may hold
		var saves []func()
		for turn := range 16 {
			fields := fmt.Sprintf(`{"customer":"load-%d","placedAt":%d,"status":"s%d",`, number, turn, turn)
			order := slices.Concat([]byte(fields), value[1:len(value)-len(fields)-1], []byte(`"}`))
			saves = append(saves, through.save(key, order, ""))
		}
		turn := 0
		return func() { turn++; saves[turn%len(saves)]() }
	case "conditional": // Dapr's save returns no ETag, so each needs a get
		save()
		return func() { through.save(key, value, get())() }
	case "bulk":
		if number == 0 {
			for _, each := range keys("bulk", 100) {
				through.save(each, value, "")()
			}
		}
		return through.bulkGet(keys("bulk", 100), len(value))
	case "transaction":
		return through.transact(keys(key, 10), value)
	}
	panic("unknown operation")
}

// pace sends at a fixed rate. Go's own timers are too coarse for it.
func pace(starts chan<- time.Time, began, ends time.Time) {
	for due := began; due.Before(ends); due = due.Add(time.Second / time.Duration(*rate)) {
		for wait := time.Until(due); wait > 0; wait = time.Until(due) {
			pause := syscall.NsecToTimespec(int64(wait))
			syscall.Nanosleep(&pause, nil)
		}
		starts <- due
	}
	close(starts)
}

func main() {
	flag.Parse()
	value := []byte(`{"text":"` + strings.Repeat("x", *size-11) + `"}`)
	calls := make([]func(), *connections)
	for number := range calls {
		calls[number] = prepare(connect(), number, value)
	}
	calls[0]()
	fmt.Println("ready") // the caller notes the server's CPU time, and then closes our input
	os.Stdin.Read(make([]byte, 1))

	began := time.Now()
	ends := began.Add(time.Duration(*seconds * float64(time.Second)))
	starts := make(chan time.Time, int(*seconds+1)**rate)
	next := func() (time.Time, bool) { return time.Now(), true }
	if *rate > 0 {
		go pace(starts, began, ends)
		// Latency counts from when a call was due, so a server that falls behind is charged for it.
		next = func() (time.Time, bool) { due, more := <-starts; return due, more }
	}
	taken := make([][]time.Duration, len(calls))
	var running sync.WaitGroup
	for number, call := range calls {
		running.Go(func() {
			for start, more := next(); more && time.Now().Before(ends); start, more = next() {
				call()
				taken[number] = append(taken[number], time.Since(start))
			}
		})
	}
	running.Wait()
	elapsed := time.Since(began)
	all := slices.Sorted(slices.Values(slices.Concat(taken...)))
	json.NewEncoder(os.Stdout).Encode(map[string]any{
		"calls":   len(all),
		"seconds": elapsed.Seconds(),
		"p50":     all[len(all)/2].Seconds(),
		"p99":     all[len(all)*99/100].Seconds(),
	})
}
