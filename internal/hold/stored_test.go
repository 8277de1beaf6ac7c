package hold

import (
	"reflect"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/allot/allot/internal/fair"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/local"
	"github.com/allot/allot/remote"
)

func TestPartsAreReadAsTheyWereStored(t *testing.T) {
	const stamp, space = 1_800_000_000 * local.Second, remote.Space("my shop:1:")
	santiago, err := time.LoadLocation("America/Santiago")
	expect.NoError(t, err)
	month := func(zone *time.Location) *local.Limit {
		return &local.Limit{Kind: local.Calendar, N: 5, Burst: 5, Per: local.CalendarMonth, Zone: zone, Anchor: 30 * local.Day}
	}
	bucket := &local.Limit{Kind: local.TokenBucket, N: 400, Per: local.Second, Burst: 800}
	for name, limit := range map[string]*local.Limit{
		"quota":        {Kind: local.Quota, N: 5, Burst: 5, Until: 2 * stamp},
		"shard":        {Kind: local.TokenBucket, N: 100, Per: local.Second, Burst: 200, Epoch: stamp, Whole: bucket},
		"named zone":   month(santiago),
		"fixed zone":   month(time.FixedZone("my zone", 4321)),
		"another name": month(time.FixedZone("America/Santiago", 3600)),
	} {
		t.Run(name, func(t *testing.T) {
			want := Part{local.NewTarget(space.Key("a rule", limit, `"k";]`), limit), local.HoldPart{Ticket: partTicket("N1", 2, "id"), Cost: 3, Stamp: stamp}, fair.Party{Priority: -1, Tenant: "a"}.ID()}
			text := encodeParts([]Part{want}, space, stamp)
			expect.Equal(t, "white space in "+text, strings.ContainsAny(text, " \n"), false)
			parts, err := decodeParts(text, "id", space)
			expect.NoError(t, err)
			got := parts[0]
			if limit.Zone != nil {
				for _, at := range []local.Micros{stamp, stamp + 180*local.Day} {
					expect.Equal(t, "the offset", offsetAt(got.Limit.Zone, at), offsetAt(limit.Zone, at))
				}
				got.Limit.Zone = limit.Zone
			}
			if !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v under %+v, want %+v under %+v", got, *got.Limit, want, *limit)
			}
		})
	}
}
