package remote_test

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/redistest"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

// BenchmarkScript times a request to Redis, the client included, in pipelines of 32: with all
// in one script call, as on one server, and with a call each, as on a cluster.
func BenchmarkScript(b *testing.B) {
	const batch, knownKeys = 32, 10_000
	store, serial := remote.NewStore(redistest.Start(b).Client(b), space), 0
	for _, perCall := range []int{batch, 1} {
		for _, k := range kinds {
			for _, work := range []string{"new", "known", "renew"} {
				l := limit(k.kind, 1_000_000, 100_000*hour)
				l.Until = epoch + local.Century
				if work == "renew" && (l.Kind.IsSet() || l.Burst == 1) {
					continue
				}
				b.Run(fmt.Sprintf("%d/%s/%s", perCall, k.name, work), func(b *testing.B) {
					for range b.N/batch + 1 {
						commands, date := make([]*remote.Command, batch/perCall), local.Micros(time.Now().UnixMicro())
						for i := range batch {
							serial++
							step := &remote.Step{Name: k.name + work + strconv.Itoa(serial%knownKeys), Request: *take(l, 1), Date: date}
							switch work {
							case "new":
								step.Name = strconv.Itoa(serial)
							case "renew":
								step.Name = k.name + work + strconv.Itoa(i)
								step.Request.Op = local.Renew
								step.Request.Lease = &local.Renewal{ID: "abcdefghijklm1", Seq: int64(serial), Spent: int64(serial / batch), Held: 100, Unit: 1, Want: 200, Demand: 300}
							}
							if i%perCall == 0 {
								commands[i/perCall] = new(remote.Command)
							}
							commands[i/perCall].Steps = append(commands[i/perCall].Steps, step)
						}
						store.Exec(b.Context(), commands)
						if c := commands[0]; c.Err != nil || c.Steps[0].Err != nil {
							b.Fatal(c.Err, c.Steps[0].Err)
						}
					}
				})
			}
		}
	}
}
