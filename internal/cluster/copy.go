package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"holdfast/durability"
	"holdfast/internal/archive"
	"holdfast/internal/cluster/port"
	"holdfast/internal/files/vfs"
)

// A copy stream carries an offer, then each file as a copyFile and its bytes, then a copyFile
// without a name. The receiver answers with a verdict once it has checked every record.
const (
	copyKind = "copy"
	// archiveName stands for the archive. Every other name is a file of the log.
	archiveName = "archive.db"
	// copyStallTimeout is how long one piece of a file may take.
	copyStallTimeout = time.Minute
	copyPieceBytes   = 1 << 20
)

type copyOffer struct {
	LogBytes     int64 `json:"log_bytes"`
	ArchiveBytes int64 `json:"archive_bytes,omitempty"`
}

type copyFile struct {
	Name  string `json:"name,omitempty"`
	Bytes int64  `json:"bytes,omitempty"`
}

type copyVerdict struct {
	Damage []durability.Damage `json:"damage,omitempty"`
}

// sendCopy holds nothing up: the log's files are read as they were at one moment.
func (n *Node) sendCopy(stream net.Conn) {
	m := n.member.Load()
	if m == nil {
		return
	}
	replica := m.Replica()
	err := port.Send(stream, copyOffer{replica.Log().Stats().SizeBytes, n.archive.copyBytes(n.life)})
	if err == nil {
		err = durability.Copy(string(n.logDir), func(name string, content io.Reader) error {
			var size int64 // a marker has none
			if section, ok := content.(*io.SectionReader); ok {
				size = section.Size()
			}
			return sendFile(stream, copyFile{name, size}, content)
		})
	}
	if err == nil {
		err = n.sendArchive(stream)
	}
	if archive.IsDamage(err) {
		m.Replica().Fail(archiveError{err})
	}
	if err == nil && n.member.Load() != m {
		err = errors.New("this member's own files may have been replaced meanwhile")
	}
	if err == nil {
		err = sendFile(stream, copyFile{}, nil)
	}
	if err != nil {
		n.Logger.Warn("could not send a member a copy", "error", err)
		return
	}
	_ = stream.SetDeadline(time.Time{})
	if verdict, _ := port.Receive[copyVerdict](stream); len(verdict.Damage) > 0 {
		n.checkOwnLog()
	}
}

// checkOwnLog follows up another member's word, since the fault may be in that one's disk.
func (n *Node) checkOwnLog() {
	m := n.member.Load()
	if found, err := durability.Verify(string(n.logDir)); m != nil && err == nil && len(found.Damage) > 0 {
		m.Replica().Fail(&durability.DamageError{Damage: found.Damage})
	}
}

// sendArchive comes after the log, so that it has a row for each entry that the log's copy has released.
func (n *Node) sendArchive(stream net.Conn) error {
	if n.archive == nil || !exists(n.archive.path) {
		return nil
	}
	return archive.Copy(n.life, n.archive.path, func(bytes int64, content io.Reader) error {
		return sendFile(stream, copyFile{archiveName, bytes}, content)
	})
}

func sendFile(stream net.Conn, file copyFile, content io.Reader) error {
	_ = stream.SetDeadline(time.Now().Add(copyStallTimeout))
	if err := port.Send(stream, file); err != nil {
		return err
	}
	return copyPieces(stream, content, file.Bytes, stream)
}

func copyPieces(to io.Writer, from io.Reader, bytes int64, stream net.Conn) error {
	for ; bytes > 0; bytes -= copyPieceBytes {
		_ = stream.SetDeadline(time.Now().Add(copyStallTimeout))
		if _, err := io.CopyN(to, from, min(bytes, copyPieceBytes)); err != nil {
			return err
		}
	}
	return nil
}

// receiveFiles stores a copy beside what it will replace.
func (n *Node) receiveFiles(stream net.Conn) error {
	for {
		_ = stream.SetDeadline(time.Time{}) // a large archive takes long to prepare
		file, err := port.Receive[copyFile](stream)
		switch {
		case err != nil || file.Name == "":
			return err
		case file.Name == archiveName && n.archive == nil:
			err = copyPieces(io.Discard, stream, file.Bytes, stream)
		case file.Name == archiveName:
			err = receiveFile(stream, n.archive.path+incomingSuffix, file.Bytes)
		case filepath.Base(file.Name) != file.Name || !filepath.IsLocal(file.Name):
			err = fmt.Errorf("%q is not the name of a log's file", file.Name)
		default:
			err = receiveFile(stream, n.incomingDir().Path(file.Name), file.Bytes)
		}
		if err != nil {
			return err
		}
	}
}

func receiveFile(stream net.Conn, path string, bytes int64) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := vfs.OS(filepath.Dir(path)).Create(filepath.Base(path))
	if err != nil {
		return err
	}
	if err = copyPieces(io.NewOffsetWriter(file, 0), stream, bytes, stream); err == nil {
		err = file.Sync()
	}
	return errors.Join(err, file.Close())
}

// abortWhenAway ends a stream whose peer no longer answers its probes, or has left Raft, as for a stuck disk.
func (n *Node) abortWhenAway(stream net.Conn, nodeID string) (stop func()) {
	ctx, cancel := context.WithCancel(n.life)
	n.running.Go(func() {
		defer port.Abort(stream)
		for missed := 0; missed < 3; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(n.probeTimeout()):
			}
			if r, err := n.reportOf(nodeID); err != nil || !r.Running {
				missed++
			} else {
				missed = 0
			}
		}
	})
	return cancel
}
