// The load driver for etcd: clients that lock and unlock a concurrency.Mutex in a loop.
//
// Its options and its line of output mean what those of ../load do. Each client has its own
// connection, to the leader so that no request is forwarded, and its own session, whose lease is
// granted before the clock starts.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sort"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.etcd.io/etcd/clientv3"
	"go.etcd.io/etcd/clientv3/concurrency"
)

const patience = time.Minute

type run struct {
	shared       bool
	measureFrom  time.Time
	measureUntil time.Time
	lastHolder   atomic.Int64
}

type tally struct {
	counted   int
	latencies []time.Duration
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func connect(endpoint string) *clientv3.Client {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}})
	check(err)
	return client
}

func leads(endpoint string) bool {
	client := connect(endpoint)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	status, err := client.Status(ctx, endpoint)
	check(err)
	return status.Leader == status.Header.MemberId
}

func findLeader(endpoints []string) string {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		for _, endpoint := range endpoints {
			if leads(endpoint) {
				return endpoint
			}
		}
		time.Sleep(100 * time.Millisecond)
	}
	log.Fatal("etcd elected no leader")
	return ""
}

// cycle locks and unlocks until the time is up or stop is cancelled.
func (r *run) cycle(stop context.Context, mutex *concurrency.Mutex, number int64) tally {
	var result tally
	for began := time.Now(); began.Before(r.measureUntil) && stop.Err() == nil; {
		check(mutex.Lock(context.Background()))
		tookFromOther := r.lastHolder.Swap(number) != number
		check(mutex.Unlock(context.Background()))

		now := time.Now()
		if now.After(r.measureFrom) && now.Before(r.measureUntil) {
			result.latencies = append(result.latencies, now.Sub(began))
			if !r.shared || tookFromOther {
				result.counted++
			}
		}
		began = now
	}
	return result
}

// lockName is new in each run, so that etcd need not step over the deleted keys of earlier runs.
func (r *run) lockName(number int) string {
	if r.shared {
		number = 0
	}
	return fmt.Sprintf("jobs/billing/shard%016d%016d", os.Getpid(), number)
}

func report(tallies []tally, elapsed time.Duration) {
	var total tally
	for _, part := range tallies {
		total.counted += part.counted
		total.latencies = append(total.latencies, part.latencies...)
	}
	sort.Slice(total.latencies, func(i, j int) bool { return total.latencies[i] < total.latencies[j] })
	percentile := func(percent int) float64 {
		if len(total.latencies) == 0 {
			return 0
		}
		return total.latencies[(len(total.latencies)*percent-1)/100].Seconds()
	}
	fmt.Println(float64(total.counted)/elapsed.Seconds(), percentile(50), percentile(99), percentile(100))
}

func duration(seconds float64) time.Duration {
	return time.Duration(seconds * float64(time.Second))
}

func main() {
	endpoints := flag.String("endpoints", "", "every member's client URL, separated by commas")
	names := flag.String("names", "own", "own or shared")
	clients := flag.Int("clients", 1, "number of clients")
	seconds := flag.Float64("seconds", 1, "time measured")
	warmUp := flag.Float64("warm-up", 0, "time before that")
	flag.Parse()

	stop, cancel := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer cancel()

	r := run{shared: *names == "shared"}
	leader := findLeader(strings.Split(*endpoints, ","))
	mutexes := make([]*concurrency.Mutex, *clients)
	for i := range mutexes {
		session, err := concurrency.NewSession(connect(leader))
		check(err)
		defer session.Close()
		mutexes[i] = concurrency.NewMutex(session, r.lockName(i))
	}

	r.measureFrom = time.Now().Add(duration(*warmUp))
	r.measureUntil = r.measureFrom.Add(duration(*seconds))
	tallies := make([]tally, *clients)
	var group sync.WaitGroup
	for i := range mutexes {
		group.Add(1)
		go func(i int) {
			defer group.Done()
			tallies[i] = r.cycle(stop, mutexes[i], int64(i))
		}(i)
	}
	group.Wait()

	elapsed := time.Since(r.measureFrom)
	if elapsed > duration(*seconds) {
		elapsed = duration(*seconds)
	}
	report(tallies, elapsed)
}
