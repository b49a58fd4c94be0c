package app

import (
	"io"

	"github.com/go-logr/logr"
	"github.com/go-logr/zapr"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
)

// LogOptions describe a long-running command's log.
type LogOptions struct {
	Debug  bool
	Format string
}

func (o *LogOptions) logger(w io.Writer) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.TimeKey = "time"
	config.EncodeTime = zapcore.ISO8601TimeEncoder
	config.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if o.Format == "Console" {
		encoder = zapcore.NewConsoleEncoder(config)
	}
	level := zap.InfoLevel
	if o.Debug {
		level = zap.DebugLevel
	}
	return newLogger(w, encoder, level)
}

// warningLogger is for a command that runs once, and whose output is its answer.
func warningLogger(w io.Writer) *zap.Logger {
	return newLogger(w, zapcore.NewConsoleEncoder(zapcore.EncoderConfig{
		MessageKey:       "msg",
		LevelKey:         "level",
		ConsoleSeparator: " ",
		EncodeDuration:   zapcore.StringDurationEncoder,
		EncodeLevel: func(level zapcore.Level, e zapcore.PrimitiveArrayEncoder) {
			if level == zap.WarnLevel {
				e.AppendString("warning:")
			} else {
				e.AppendString("error:")
			}
		},
	}), zap.WarnLevel)
}

// newLogger also takes over the Kubernetes libraries' logs. Portico reports their
// failures itself, once, so their lines are written only when debugging.
func newLogger(w io.Writer, encoder zapcore.Encoder, level zapcore.Level) *zap.Logger {
	log := zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level))
	libraries := logr.Discard()
	if level == zap.DebugLevel {
		libraries = zapr.NewLogger(log.Named("kubernetes"))
	}
	klog.SetLogger(libraries)
	ctrllog.SetLogger(libraries)
	return log
}
