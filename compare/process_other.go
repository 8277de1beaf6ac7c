//go:build !unix

package main

import (
	"errors"
	"time"
)

func (*server) freeze(bool) error { return errors.ErrUnsupported }

func processCPU() (time.Duration, error) { return 0, errors.ErrUnsupported }
