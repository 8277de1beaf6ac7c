package allot_test

import (
	"testing"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"

	"github.com/allot/allot"
	"github.com/allot/allot/internal/summary"
	"github.com/allot/allot/internal/testing/expect"
)

func TestMetricsHaveWhatARuleSetRecords(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	lim, err := allot.NewLocal(allot.WithMeterProvider(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	expect.NoError(t, err)
	defer lim.Close()
	recorder := summary.RecorderOf(lim)
	recorder.SetVersion("old", "file")
	collect(t, reader)
	recorder.SetVersion("new", "redis")
	recorder.CountDenyListed("192.0.2.1")
	series := collect(t, reader)
	expect.Equal(t, "the version in force", series["allot.rules.info redis new"], 1)
	expect.Equal(t, "the one before", series["allot.rules.info file old"], 0)
	expect.Equal(t, "refused by the deny list", series["allot.decisions blocked denied #deny memory"], 1)
}
