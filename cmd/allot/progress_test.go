package main

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestReadingBarCountsFromItsStart(t *testing.T) {
	for total, want := range map[int64]string{-1: "(2.0 MB, 10 MB/s)", 4e6 - 1: "50%"} {
		synctest.Test(t, func(t *testing.T) {
			var screen strings.Builder
			bar := newReadingBar(&screen, "replay", total)
			time.Sleep(200 * time.Millisecond)
			if err := bar.Set64(2e6); err != nil {
				t.Fatal(err)
			}
			mustContain(t, screen.String(), want, "10 MB/s")
		})
	}
}
