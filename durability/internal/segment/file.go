package segment

import (
	"errors"
	"fmt"

	"holdfast/durability/internal/record"
	"holdfast/internal/files/vfs"
)

// ErrNewerVersion means that a later release wrote a file.
var ErrNewerVersion = errors.New("written by a newer Holdfast")

const reasonChecksum = "checksum mismatch"

// Damage is a place in synced data that cannot be read.
type Damage struct {
	Name          string
	Offset, Bytes int64
	Reason        string
}

// flaw is bad or absent bytes, which may turn out to be damage or a torn tail.
type flaw struct {
	Damage
	number uint64
	// lastCommitEnd is where to cut the file if the flaw starts a torn tail.
	lastCommitEnd int64
}

// point is a place in the series of segments.
type point struct {
	number uint64
	offset int64
}

func (p point) before(other point) bool {
	return p.number < other.number || p.number == other.number && p.offset < other.offset
}

// File is what a survey has found out about one file.
type File struct {
	vfs.Info
	Number uint64
	Codec  record.Codec
	// Header has Version 0 if neither it nor the End that repeats it is intact.
	Header record.Numbers
	role   string
	// Records counts the intact ones, if the file was surveyed.
	Records int

	through, firstSeq uint64
	flaws             []flaw
	syncedTo          point
	lastCommitEnd     int64
}

// Scan calls visit for each frame, until it returns an error.
func (f *File) Scan(dir vfs.Dir, visit func(*record.Frame) error) error {
	file, err := dir.Open(f.Name)
	if err != nil {
		return err
	}
	if f.Codec, err = record.Sniff(file, f.Bytes); err == nil {
		scan := record.NewScanner(file, f.Codec, 0, f.Bytes)
		for err == nil && scan.Next() {
			err = visit(&scan.Frame)
		}
		if readErr := scan.Close(); readErr != nil {
			err = readErr
		}
	}
	_ = file.Close()
	return err
}

var errEnough = errors.New("enough")

// ReadHeader gives ErrNewerVersion for a file that this code must not touch.
func (f *File) ReadHeader(dir vfs.Dir) error {
	err := f.Scan(dir, func(frame *record.Frame) error {
		if frame.Kind == record.Header {
			if err := f.noteHeader(dir, frame); err != nil {
				return err
			}
		}
		return errEnough
	})
	if err == errEnough { //nolint:errorlint // never wrapped
		return nil
	}
	return err
}

func (f *File) noteHeader(dir vfs.Dir, frame *record.Frame) error {
	var r record.Record
	err := frame.Decode(&r)
	if r.Version > record.Version {
		return fmt.Errorf("%s was %w, in format %d; this one reads up to %d: upgrade, or restore a backup",
			dir.Path(f.Name), ErrNewerVersion, r.Version, record.Version)
	}
	if err == nil {
		f.Header, f.role = r.Numbers, string([]byte(r.Name))
	}
	return nil
}

// survey checks every record, and shows the intact ones to visit, which may be nil.
func (f *File) survey(dir vfs.Dir, visit func(*record.Frame)) error {
	last := record.Damaged
	err := f.Scan(dir, func(frame *record.Frame) error {
		last = frame.Kind
		if frame.Kind == record.Damaged {
			f.addFlaw(frame.Offset, frame.End-frame.Offset, reasonChecksum)
			return nil
		}
		f.Records++
		if visit != nil {
			visit(frame)
		}
		return f.note(dir, frame)
	})
	switch {
	case len(f.flaws) > 0 && last == record.Damaged:
	case len(f.flaws) == 0 && f.Header.Version == 0:
		f.lastCommitEnd = 0
		f.addFlaw(0, 0, "the file has no header")
	case f.role != record.RoleSegment && f.role != "" && last != record.End, f.lastCommitEnd < f.Bytes:
		f.addFlaw(f.Bytes, 0, "the file ends early")
	}
	return err
}

func (f *File) note(dir vfs.Dir, frame *record.Frame) error {
	switch frame.Kind {
	case record.Header, record.End:
		f.lastCommitEnd = frame.End
		return f.noteHeader(dir, frame)
	case record.Commit:
		f.lastCommitEnd = frame.End
	case record.Synced:
		var r record.Record
		if frame.Decode(&r) == nil {
			if r.Segment == f.Number && int64(r.Offset) > frame.Offset && len(f.flaws) == 0 {
				// A JSON line is intact wherever it stands, so only this shows that one was taken out.
				f.addFlaw(frame.Offset, 0, "bytes are missing before this offset")
			}
			f.lastCommitEnd, f.syncedTo = frame.End, point{r.Segment, int64(r.Offset)}
		}
	case record.Message:
		if f.firstSeq == 0 {
			f.firstSeq = frame.Seq()
		}
	}
	return nil
}

func (f *File) addFlaw(offset, bytes int64, reason string) {
	f.flaws = append(f.flaws, flaw{Damage{f.Name, offset, bytes, reason}, f.Number, f.lastCommitEnd})
}
