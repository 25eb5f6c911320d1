package durability

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"slices"
	"strings"

	"holdfast/durability/internal/segment"
	"holdfast/internal/files/vfs"
)

// ErrNoLog means that a folder does not exist, or holds no log.
var ErrNoLog = errors.New("there is no log")

// pinnedLog adds the markers, which are only names, and change too often to be pinned.
type pinnedLog struct {
	*vfs.Pinned
	markers []vfs.Info
}

func (p pinnedLog) List() ([]vfs.Info, error) {
	files, err := p.Pinned.List()
	return append(files, p.markers...), err
}

// pin returns the segments and the checkpoint besides.
func pin(dir string) (p pinnedLog, files []vfs.Info, err error) {
	earlier, err := vfs.OS(dir).List() // first, so that a marker names no segment that comes too late
	if err == nil {
		p.markers = slices.DeleteFunc(earlier, func(info vfs.Info) bool { return !segment.IsMarker(info.Name) })
		p.Pinned, err = vfs.Pin(vfs.OS(dir), segment.CheckpointName, segment.IsLogFile)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return p, nil, fmt.Errorf("read the log in %s: %w", dir, err)
	} else if err == nil {
		if files, _ = p.Pinned.List(); len(files)+len(p.markers) > 0 {
			return p, files, nil
		}
	}
	return p, nil, fmt.Errorf("%w in %s", ErrNoLog, dir)
}

// Verify checks every record of a log, which may be open elsewhere, and changes
// nothing. Damage is in the report, not an error.
func Verify(dir string) (Report, error) {
	pinned, _, err := pin(dir)
	if err != nil {
		return Report{}, err
	}
	defer pinned.Close()
	r, err := recoverLog(pinned, Options{}, math.MaxInt64)
	if err != nil {
		return Report{}, err
	}
	return r.report, nil
}

// Repair checks every record of a log that is not open. It sets damaged files
// aside, keeps all intact records, and reports what is lost.
func Repair(options Options) (Report, error) {
	options.Disabled, options.Salvage, options.RetainedInMemory = false, true, false
	options.ofMember = true
	options, err := options.withDefaults()
	if err != nil {
		return Report{}, err
	}
	pinned, _, err := pin(options.Dir)
	if err != nil {
		return Report{}, err
	}
	pinned.Close()
	l, report, err := open(vfs.OS(options.Dir), options, math.MaxInt64)
	if err != nil {
		return Report{}, err
	}
	return report, l.Close()
}

// Copy hands each file of a log to write, as all of them were at one moment. The
// log may be open elsewhere, and is not held up. The copy has every commit that
// was written before the call.
func Copy(dir string, write func(name string, content io.Reader) error) error {
	pinned, files, err := pin(dir)
	if err != nil {
		return err
	}
	defer pinned.Close()
	for _, info := range files {
		file, err := pinned.Open(info.Name)
		if err == nil {
			err = write(info.Name, io.NewSectionReader(file, 0, info.Bytes))
		}
		if err != nil {
			return err
		}
	}
	for _, marker := range pinned.markers {
		if err := write(marker.Name, strings.NewReader("")); err != nil {
			return err
		}
	}
	return nil
}
