package target

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

const skewSamples = 5

// Skew bounds how far Redis's clock is ahead of this machine's. It is zero
// when the two cannot be told apart.
type Skew struct{ Least, Most time.Duration }

// measureSkew keeps the tightest of a few readings: Redis read its clock at
// some time between the request and the reply, and rounded it down.
func measureSkew(ctx context.Context, client *redis.Client) (Skew, error) {
	var best Skew
	for i := range skewSamples {
		sent := time.Now()
		theirs, err := client.Time(ctx).Result()
		if err != nil {
			return Skew{}, err
		}
		skew := Skew{Least: time.Until(theirs), Most: theirs.Sub(sent) + time.Microsecond}
		if i == 0 || skew.Most-skew.Least < best.Most-best.Least {
			best = skew
		}
	}
	if best.Least <= 0 && 0 <= best.Most {
		return Skew{}, nil
	}
	return best, nil
}
