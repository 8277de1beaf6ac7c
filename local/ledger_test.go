package local_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

var (
	sale = &local.Limit{Kind: local.Quota, N: 1024, Burst: 1024, Until: epoch + local.Day}
	plan = &local.Limit{Kind: local.Calendar, N: 1024, Burst: 1024, Per: local.CalendarDay, Zone: time.UTC}
)

func observe(g *local.Ledger, name string, l *local.Limit, w local.Watermarks) (due bool) {
	return g.Observe(name, l, &local.Reply{Now: epoch, Watermarks: w}, time.Second)
}

func carried(g *local.Ledger, name string) local.Watermarks {
	var q local.Request
	g.Complete(name, &q, epoch)
	return q.Watermarks
}

func TestALedgerListsAKeyAtEachHalvingOfWhatIsLeft(t *testing.T) {
	g := local.NewLedger(10)
	var left []byte
	for sold := range sale.N {
		if observe(g, "k", sale, local.Watermarks{Sold: sold + 1}) {
			left = strconv.AppendInt(append(left, ' '), sale.N-g.TakeUnlisted(5)[0].Sold, 10)
		}
	}
	expect.Equal(t, "left at each listing", string(left), " 512 256 128 64 32 16 8 0")
	expect.Equal(t, "a refund is due", observe(g, "k", sale, local.Watermarks{Sold: sale.N, Returned: 1}), true)
}

func TestALedgerKeepsTheHighestWatermarks(t *testing.T) {
	g := local.NewLedger(10)
	observe(g, "k", sale, local.Watermarks{Sold: 60, Returned: 1, Since: 5})
	observe(g, "k", sale, local.Watermarks{Sold: 50, Returned: 2, Since: 9})
	own := local.Watermarks{Sold: 60, Returned: 2, Since: 5}
	expect.Equal(t, "watermarks", carried(g, "k"), own)

	listed := local.Watermarks{Sold: 600, Returned: 70, Since: 20}
	g.Merge(local.Sales{Name: "k", Kind: local.Quota, Watermarks: listed, Ends: sale.Until}, time.Minute)
	expect.Equal(t, "watermarks after news from the list", carried(g, "k"), listed)
	expect.Equal(t, "those reported after a loss", g.Doubt(0, epoch, func(string) bool { return true })[0].Request.Watermarks, own)
	expect.Equal(t, "any is left once it is long over", g.Sweep(sale.Until+local.QuotaGrace), false)
}

func TestALedgerHasOnlyACalendarsLatestPeriod(t *testing.T) {
	g := local.NewLedger(10)
	for _, w := range []local.Watermarks{{Sold: 1000, Since: 1}, {Sold: 600, Since: 2}, {Sold: 1024, Since: 1}} {
		observe(g, "k", plan, w)
	}
	expect.Equal(t, "watermarks", carried(g, "k"), local.Watermarks{Sold: 600, Since: 2})
}

func TestAFullLedgerKeepsQuotasAndTheMostUsed(t *testing.T) {
	g := local.NewLedger(100)
	observe(g, "stock", sale, local.Watermarks{Sold: 60})
	observe(g, "coupon", sale, local.Watermarks{Sold: 1})
	for i := range 1000 {
		observe(g, strconv.Itoa(i), plan, local.Watermarks{Sold: int64(i), Since: 1})
	}
	expect.Equal(t, "the coupon's sales after a flood of calendars", carried(g, "coupon").Sold, 1)
	for i := range 1000 {
		observe(g, "q"+strconv.Itoa(i), sale, local.Watermarks{Sold: 2})
	}
	expect.Equal(t, "the stock's after one of quotas", carried(g, "stock").Sold, 60)
	expect.Equal(t, "keys", g.Len(), 100)
}
