//go:build !unix

package adapt

import "time"

func processTime() (time.Duration, bool) { return 0, false }
