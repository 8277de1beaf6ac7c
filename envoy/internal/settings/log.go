package settings

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
)

// Log is what is logged, and how.
type Log struct {
	Level  Level  `env:"LEVEL" envDefault:"WARN"`
	Format string `env:"FORMAT" envDefault:"text"`
}

// Level is a level of slog, read from the names that Envoy's service has.
type Level slog.Level

// UnmarshalText implements [encoding.TextUnmarshaler].
func (l *Level) UnmarshalText(text []byte) error {
	switch strings.ToLower(string(text)) {
	case "trace", "debug":
		*l = Level(slog.LevelDebug)
	case "info":
		*l = Level(slog.LevelInfo)
	case "warn", "warning":
		*l = Level(slog.LevelWarn)
	case "error":
		*l = Level(slog.LevelError)
	case "fatal", "panic":
		*l = Level(LevelFatal)
	default:
		return fmt.Errorf("%q is not trace, debug, info, warn, error, fatal or panic", text)
	}
	return nil
}

// LevelFatal is for the error that ends the process. It is always logged.
const LevelFatal = slog.LevelError + 4

// Logger returns one that writes to w.
func (l Log) Logger(w io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: slog.Level(l.Level), ReplaceAttr: l.rename}
	if l.isJSON() {
		return slog.New(slog.NewJSONHandler(w, options))
	}
	return slog.New(slog.NewTextHandler(w, options))
}

func (l Log) isJSON() bool { return strings.EqualFold(l.Format, "json") }

var levelNames = map[slog.Level]string{
	slog.LevelDebug: "debug", slog.LevelInfo: "info", slog.LevelWarn: "warning", slog.LevelError: "error", LevelFatal: "fatal",
}

// rename gives a line's time, level and message the names that log queries for Envoy's service expect.
func (l Log) rename(_ []string, a slog.Attr) slog.Attr {
	switch level, isLevel := a.Value.Any().(slog.Level); {
	case isLevel:
		a.Value = slog.StringValue(levelNames[level])
	case l.isJSON() && a.Key == slog.TimeKey:
		a.Key = "@timestamp"
	case l.isJSON() && a.Key == slog.MessageKey:
		a.Key = "@message"
	}
	return a
}
