package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"holdfast/durability"
	"holdfast/internal/archive"
	"holdfast/internal/cluster/port"
	"holdfast/internal/cluster/raftlog"
	"holdfast/internal/files/atomicfile"
	"holdfast/internal/files/vfs"
)

const (
	// incomingSuffix names a copy that is under way, beside the archive's own.
	incomingSuffix = ".incoming"
	// recheckInterval is how often a member with nobody to copy from reads its own log again.
	recheckInterval = time.Minute
)

func (f files) incomingDir() vfs.OS { return vfs.OS(f.logDir.Path("incoming")) }

var errNoCopy = errors.New("no other member can supply a copy of the log")

// refill replaces the replica with another member's, while Raft does not run. Raft's own
// files stay, and with them the vote: a replica only ever holds what was committed, so any
// that reaches the snapshot's mark will do.
func (n *Node) refill(store *raftlog.Store) error {
	for checkAt := time.Now().Add(2 * n.probeTimeout()); !n.superseded.Load(); {
		if sources := n.sources(store.State()); len(sources) > 0 {
			return n.fetchFromAny(store, sources)
		}
		if time.Now().After(checkAt) {
			if checkAt = time.Now().Add(recheckInterval); n.logIsWhole(store) {
				n.Logger.Warn("no member has a copy to give, and this member's own log is whole again; going on with it")
				return store.SetReplica(raftlog.Sound)
			}
		}
		n.waitFor(hclog.Warn, "this member needs a copy of the log, and waits for another that has it; if all are lost, see `holdfast cluster recover`")
		if !n.pause(n.probeInterval()) {
			break
		}
	}
	return errNoCopy
}

// logIsWhole finds out that a fault has passed. One that struck every member, such as a
// disk that was mounted late, would leave them all waiting for each other.
func (f files) logIsWhole(store *raftlog.Store) bool {
	state := store.State()
	if state.Replica != raftlog.Stale {
		return false
	}
	if found, err := durability.Verify(string(f.logDir)); err != nil || len(found.Damage) > 0 || found.Cluster != state.ClusterID {
		return false
	}
	replica, err := f.openReplica(store)
	return err == nil && replica.Close() == nil
}

func (n *Node) fetchFromAny(store *raftlog.Store, sources []report) error {
	err := errNoCopy
	for _, source := range sources {
		if err = n.fetch(store, source); err == nil {
			break
		}
	}
	return err
}

// shedBacklog frees a member whose own backlog has filled its disk. It could never
// apply the removals that follow, so it takes a copy once the cluster's log has shrunk.
func (n *Node) shedBacklog() error {
	var ownBytes int64
	files, _ := n.logDir.List()
	for _, file := range files {
		if durability.OwnsFile(file.Name) {
			ownBytes += file.Bytes
		}
	}
	state, err := raftlog.ReadState(n.raftDir)
	sources := slices.DeleteFunc(n.sources(state), func(r report) bool { return r.LogBytes >= ownBytes/4*3 })
	if err != nil || len(sources) == 0 {
		return errNoCopy
	}
	_ = durability.FreeReserve(n.logDir) // for the member's file
	store, err := raftlog.Open(n.raftDir)
	if vfs.IsFull(err) {
		// The next start finds the log gone. The source has it all, and more.
		return n.removeLogFiles()
	} else if err != nil {
		return err
	}
	defer store.Close()
	return n.fetchFromAny(store, sources)
}

// sources are the peers whose copy would do. The leader comes first, since it keeps the entries that follow.
func (n *Node) sources(state raftlog.State) []report {
	sources := slices.DeleteFunc(n.reports(), func(r report) bool {
		return !r.Running || r.ClusterID != state.ClusterID || !r.Mark.Reaches(state.Snapshot.Mark)
	})
	if at := slices.IndexFunc(sources, func(r report) bool { return r.Leads }); at > 0 {
		sources[0], sources[at] = sources[at], sources[0]
	}
	return sources
}

func (n *Node) fetch(store *raftlog.Store, source report) (err error) {
	started := time.Now()
	n.removeLeftovers()
	defer func() {
		if n.removeLeftovers(); err != nil {
			err = fmt.Errorf("take a copy from %s: %w", source.NodeID, err)
		}
	}()
	n.waitFor(hclog.Info, "taking a copy of the log from %s", source.NodeID)
	stream, err := n.Dial(n.life, source.NodeID, copyKind)
	if err != nil {
		return err
	}
	defer n.abortWhenAway(stream, source.NodeID)()
	offer, err := port.Receive[copyOffer](stream)
	if err == nil {
		err = n.makeRoom(store, offer)
	}
	if err == nil {
		err = n.receiveFiles(stream)
	}
	if err != nil {
		return err
	}
	copied, err := durability.Verify(string(n.incomingDir()))
	if err != nil {
		return err
	}
	_ = stream.SetDeadline(time.Now().Add(copyStallTimeout))
	_ = port.Send(stream, copyVerdict{copied.Damage}) // the copy is as good without
	if len(copied.Damage) > 0 || copied.Cluster != store.State().ClusterID {
		return errors.New("it is damaged")
	}
	if err := n.install(store); err != nil {
		return err
	}
	n.refills.Add(1)
	n.Logger.Info("took a copy of the log", "from", source.NodeID, "messages", copied.Messages, "size_bytes", copied.Bytes,
		"took", time.Since(started).Round(time.Millisecond))
	return nil
}

// makeRoom gives up the old files early only if the disk cannot hold both, and could hold the new ones.
func (n *Node) makeRoom(store *raftlog.Store, offer copyOffer) error {
	if err := os.MkdirAll(string(n.incomingDir()), 0o700); err != nil {
		return err
	}
	log := claim{n.logDir, offer.LogBytes, n.logBytes(), func() error { return n.removeLog(store) }}
	if n.archive == nil || offer.ArchiveBytes == 0 {
		return meet(log)
	}
	rows := claim{vfs.OS(filepath.Dir(n.archive.path)), offer.ArchiveBytes, n.archive.bytes(), n.archive.remove}
	if sameDisk(string(log.dir), string(rows.dir)) {
		return meet(rows, log)
	}
	return errors.Join(meet(rows), meet(log))
}

// claim is the room that a part of a copy needs, and what giving up the old part would free.
type claim struct {
	dir                vfs.OS
	newBytes, oldBytes int64
	giveUp             func() error
}

// meet takes the claims on one disk, in the order in which to give up their old parts.
func meet(claims ...claim) error {
	dir := claims[0].dir
	free, total, err := dir.Usage()
	if err != nil || total <= 0 {
		return nil //nolint:nilerr // without figures, the writes will tell
	}
	var needed, old int64
	for _, c := range claims {
		needed, old = needed+c.newBytes, old+c.oldBytes
	}
	if free+old <= needed {
		return fmt.Errorf("the disk of %s has no room for its %d bytes; free some space", dir, needed)
	}
	for _, c := range claims {
		if free > needed+needed/8 {
			break
		}
		if err := c.giveUp(); err != nil {
			return err
		}
		free += c.oldBytes
	}
	return nil
}

func sameDisk(one, other string) bool {
	var a, b syscall.Stat_t
	return syscall.Stat(one, &a) == nil && syscall.Stat(other, &b) == nil && a.Dev == b.Dev
}

func (f files) logBytes() (bytes int64) {
	files, _ := f.logDir.List()
	for _, file := range files {
		bytes += file.Bytes
	}
	return bytes
}

func (f files) removeLog(store *raftlog.Store) error {
	if err := store.SetReplica(raftlog.Partial); err != nil {
		return err
	}
	return f.removeLogFiles()
}

func (f files) removeLogFiles() error {
	old, err := f.logDir.List()
	for _, file := range old {
		if durability.OwnsFile(file.Name) {
			err = errors.Join(err, f.logDir.Remove(file.Name))
		}
	}
	return err
}

// install can be cut short at any point: the replica is then Partial, and is fetched again.
func (f files) install(store *raftlog.Store) error {
	if err := f.removeLog(store); err != nil {
		return err
	}
	copied, err := f.incomingDir().List()
	for _, file := range copied {
		err = errors.Join(err, os.Rename(f.incomingDir().Path(file.Name), f.logDir.Path(file.Name)))
	}
	if f.archive != nil && exists(f.archive.path+incomingSuffix) {
		err = errors.Join(err, archive.Replace(f.archive.path, f.archive.path+incomingSuffix), atomicfile.SyncDir(filepath.Dir(f.archive.path)))
	}
	if err = errors.Join(err, f.logDir.Sync(), atomicfile.SyncDir(filepath.Dir(string(f.logDir)))); err != nil {
		return err
	}
	return store.SetReplica(raftlog.Sound)
}

// removeLeftovers frees the space of copies that were cut short. What stays is overwritten or tried again.
func (f files) removeLeftovers() {
	_ = os.RemoveAll(string(f.incomingDir()))
	if f.archive != nil {
		_ = os.Remove(f.archive.path + incomingSuffix)
	}
}
