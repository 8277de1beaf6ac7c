package summary

// Recorder is how package rules tells a limiter what only a rule set knows.
type Recorder interface {
	// SetVersion names the rules that are in force, and where they came from.
	SetVersion(version, source string)
}

// Limiter is an *allot.Limiter. That package imports this one, which therefore cannot name it.
type Limiter interface{ Prefix() string }

// RecorderOf returns a limiter's recorder. Package allot sets it, which keeps the recorder out of
// the public API.
var RecorderOf func(Limiter) Recorder
