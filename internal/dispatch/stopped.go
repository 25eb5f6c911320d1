package dispatch

import (
	"fmt"
	"os"
	"syscall"

	"holdfast/durability"
	"holdfast/internal/config"
	"holdfast/outbox"
)

// OpenStopped returns the dead letters of a process that is not running, and a
// function that closes its log. They cannot be redriven.
func OpenStopped(settings config.Durability) (letters *Letters, closeLog func() error, err error) {
	folder, err := os.Stat(settings.DataDir)
	if err != nil || !settings.Enabled {
		return nil, nil, fmt.Errorf("there is no log in %s to read dead letters from", settings.DataDir)
	}
	// Opening a log writes to it, and files of another user would lock the service out.
	if owner, ok := folder.Sys().(*syscall.Stat_t); ok && int(owner.Uid) != os.Geteuid() {
		return nil, nil, fmt.Errorf("%s belongs to user %d: run this command as that user", settings.DataDir, owner.Uid)
	}
	log, err := durability.Open(durability.Options{
		Dir: settings.DataDir, Codec: durability.Codec(settings.Codec), MaxSegmentBytes: settings.MaxSegmentBytes,
		MaxDiskBytes: settings.MaxDiskBytes, RetainedInMemory: settings.Persist.Retained == config.PersistMemory,
	})
	if err != nil {
		return nil, nil, err
	}
	return &Letters{log: log, store: outbox.OpenDeadLetters(log, nil)}, log.Close, nil
}
