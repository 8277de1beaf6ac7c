package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// collectEvery is far more often than the SDK's default of a minute.
const collectEvery = time.Second

// sdk is a real OpenTelemetry SDK, which collects and exports nowhere.
type sdk struct {
	provider  *metric.MeterProvider
	reader    *metric.ManualReader
	done      chan struct{}
	collector sync.WaitGroup
	err       error // of the collector
}

func startSDK() *sdk {
	s := &sdk{reader: metric.NewManualReader(), done: make(chan struct{})}
	s.provider = metric.NewMeterProvider(metric.WithReader(s.reader))
	s.collector.Go(func() {
		for tick := time.Tick(collectEvery); s.err == nil; {
			select {
			case <-tick:
				s.err = s.collect()
			case <-s.done:
				s.err = s.collect() // so that even a short sample proves the SDK attached
				return
			}
		}
	})
	return s
}

func (s *sdk) collect() error {
	var data metricdata.ResourceMetrics
	if err := s.reader.Collect(context.Background(), &data); err != nil {
		return err
	}
	if len(data.ScopeMetrics) == 0 {
		return errors.New("the OpenTelemetry SDK collected nothing")
	}
	return nil
}

func (s *sdk) stop() error {
	close(s.done)
	s.collector.Wait()
	return errors.Join(s.err, s.provider.Shutdown(context.Background()))
}
