package summary_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
	"github.com/allot/allot/remote"
)

func TestCredentialsAreKnownByName(t *testing.T) {
	for want, names := range map[bool]string{
		true: "header:Authorization header:Proxy-Authorization header:X-Api-Key header:Cookie header:X-Auth-Token header:X-Auth query:access_token " +
			"query:apikey query:key query:PHPSESSID query:X-Amz-Signature query:client_secret password session api-key-id api:key:id header:Ocp-Apim-Subscription-Key",
		false: "ip path method host user tenant author query:keyword query:email header:User-Agent header:X-Auth-Request-Email",
	} {
		for name := range strings.FieldsSeq(names) {
			expect.Equal(t, name, summary.IsCredential(name), want)
		}
	}
}

func TestMasks(t *testing.T) {
	const abc = "sha256-ungWv48Bz-pBQUDeXa4iI7AD" // hashed keys are stored under it, so it must never change
	expect.Equal(t, "a mask", summary.Mask("abc"), abc)
	expect.Equal(t, "missing attributes", summary.Mask("")+summary.Mask("|"), "|")
	expect.Equal(t, "an open key", summary.Open.Show("abc")+summary.Masked.Store("abc"), "abcabc")
	expect.Equal(t, "a hashed key", summary.Hashed.Show(summary.Hashed.Store("abc")), abc)
	long := strings.Repeat("x", 100)
	_, stored := remote.ReadSubject(remote.Subject("rule", long))
	expect.Equal(t, "a long key from Redis", summary.Masked.ShowStored(stored), summary.Mask(long))
}

func TestNotableKeepsTheMostRefused(t *testing.T) {
	refusals := []float64{0, 0, 1, 0, 0, 3, 2, 9}
	for n, want := range map[int]string{0: "[]", 1: "[7]", 4: "[0 1 5 7]", 7: "[0 1 2 3 5 6 7]", 9: "[0 1 2 3 4 5 6 7]"} {
		got := summary.Notable([]int{0, 1, 2, 3, 4, 5, 6, 7}, n, func(i int) float64 { return refusals[i] })
		expect.Equal(t, fmt.Sprint(n, " places"), fmt.Sprint(got), want)
	}
}
