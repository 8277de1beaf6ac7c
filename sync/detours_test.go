package leasesync

import (
	"testing"

	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
)

func TestARefundFollowsTheChargesThatWereSentOnBeforeIt(t *testing.T) {
	var d Detours
	begin := func(name string, op local.Op, hops int) ([]chan struct{}, func()) {
		return d.Begin(&Change{Target: local.Target{Name: name}, Request: local.Request{Op: op}, Hops: hops})
	}
	_, endFirst := begin("a", local.Repay, 0)
	ahead, endSecond := begin("a", local.Charge, 0)
	expect.Equal(t, "changes ahead of a charge", len(ahead), 0)
	ahead, _ = begin("b", local.Refund, 0)
	expect.Equal(t, "of another record's refund", len(ahead), 0)
	ahead, _ = begin("a", local.Refund, 1)
	expect.Equal(t, "of a part of a refund", len(ahead), 0)

	ahead, _ = begin("a", local.Refund, 0)
	expect.Equal(t, "of a refund", len(ahead), 2)
	endFirst()
	endSecond()
	for _, done := range ahead {
		<-done
	}
	expect.Equal(t, "records left", len(d.adding), 0)
}
