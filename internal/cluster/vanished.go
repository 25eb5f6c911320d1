package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"holdfast/internal/archive"
	"holdfast/internal/cluster/consensus"
	"holdfast/internal/cluster/raftlog"
)

// watchFiles ends a member whose files are deleted while it runs. Writes to them
// would go on succeeding, and count towards a majority.
func (n *Node) watchFiles(m *consensus.Member) {
	watched := []*watchedFile{
		{path: n.raftDir.Path(raftlog.SyncMarkerName), loss: fmt.Errorf("%s is %w: its files are gone", n.raftDir, raftlog.ErrDamaged)},
		{path: n.logDir.Path("lock"), loss: damage(string(n.logDir), "its files are gone")},
	}
	if n.archive != nil {
		watched = append(watched, &watchedFile{path: n.archive.path, loss: archiveError{archive.ErrLacksRows}})
	}
	for {
		for _, file := range watched {
			if file.isGone() {
				m.Replica().Fail(file.loss)
			}
		}
		select {
		case <-m.Done():
			return
		case <-time.After(n.probeTimeout()):
		}
	}
}

// watchedFile is one that its owner never replaces.
type watchedFile struct {
	path  string
	loss  error
	first fs.FileInfo // nil until it has been seen
}

func (f *watchedFile) isGone() bool {
	now, err := os.Stat(f.path)
	if f.first == nil {
		f.first = now
		return false
	}
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(f.first, now)
}
