package durability

import (
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-hclog"
)

// Options configures a Log. Zero values take the defaults.
type Options struct {
	// Dir is the log's own folder. It is created if missing, and locked.
	Dir string
	// Disabled keeps everything in memory and touches no file.
	Disabled bool
	// SyncAlways makes the level Policy mean Synced instead of Written.
	SyncAlways bool
	// SyncInterval is the longest that a commit stays unsynced. Default 50 ms.
	SyncInterval time.Duration
	// Codec is the format of new files. Files of either format are read.
	Codec Codec
	// MaxSegmentBytes is the size at which a new segment starts. Default 8 MiB.
	MaxSegmentBytes int64
	// CheckpointEveryAppends is the least number of records between two
	// checkpoints, unless space is needed. Default 4096.
	CheckpointEveryAppends int
	// MaxDiskBytes is the size of the folder at which Append gives ErrFull. 0 is no limit.
	MaxDiskBytes int64
	// Salvage makes Open repair a damaged log, as Repair does, instead of refusing it.
	Salvage bool
	// RetainedInMemory keeps retained values out of the log.
	RetainedInMemory bool
	// Logger receives recovery, damage and disk space events. Default: none.
	Logger hclog.Logger

	ofMember   bool  // the log may be a cluster's
	spareBytes int64 // of the disk are not the log's to fill
}

// Codec names a file format.
type Codec string

// The codecs. The default is CodecBinary.
const (
	CodecBinary Codec = "binary"
	CodecJSON   Codec = "json"
)

func (o Options) withDefaults() (Options, error) {
	switch {
	case o.Dir == "" && !o.Disabled:
		return o, errors.New("the log needs a folder")
	case o.Codec != "" && o.Codec != CodecBinary && o.Codec != CodecJSON:
		return o, fmt.Errorf("unknown codec %q: use binary or json", o.Codec)
	}
	if o.SyncInterval <= 0 {
		o.SyncInterval = 50 * time.Millisecond
	}
	if o.MaxSegmentBytes <= 0 {
		o.MaxSegmentBytes = 8 << 20
	}
	if o.CheckpointEveryAppends <= 0 {
		o.CheckpointEveryAppends = 4096
	}
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	return o, nil
}
