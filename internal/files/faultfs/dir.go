// Package faultfs is a folder in memory for tests. It can kill its process or lose
// power at any operation, fail one, and run out of space.
package faultfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"

	"holdfast/internal/files/vfs"
)

// ErrDead is the result of every operation between a crash and Restart.
var ErrDead = errors.New("the process has died")

// Dir implements vfs.Dir.
type Dir struct {
	mu     sync.Mutex
	random *rand.Rand

	names, syncedNames map[string]*inode
	// pending are the changes of names since the last Sync. A power cut keeps any of them.
	pending []func(map[string]*inode)

	capacityBytes, foreignBytes int64
	// greedy makes another program take all space that is free when Usage is called.
	greedy bool

	operations, faultAt int
	fault               error
	struck              string
	dead                bool
	// BeforeSync, if set, runs at the start of each file's sync, with no lock held.
	BeforeSync func(name string)
}

// New returns an empty folder on a disk of the given size.
func New(random *rand.Rand, capacityBytes int64) *Dir {
	return &Dir{random: random, capacityBytes: capacityBytes, names: map[string]*inode{}, syncedNames: map[string]*inode{}}
}

// FailAfter lets this many changing operations pass, and fails the next with err.
// With ErrDead all later ones fail too.
func (d *Dir) FailAfter(operations int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.faultAt, d.fault, d.struck = d.operations+operations+1, err, ""
}

// Struck names the operation that FailAfter hit, or is empty.
func (d *Dir) Struck() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.struck
}

// Operations counts the writes, syncs and changes of names so far.
func (d *Dir) Operations() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.operations
}

// Fill lets another program take every free byte, now and whenever the disk is
// measured, or give it all back.
func (d *Dir) Fill(full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.greedy = full; full {
		d.foreignBytes += d.free()
	} else {
		d.foreignBytes = 0
	}
}

// StopFilling leaves the other program's files as they are.
func (d *Dir) StopFilling() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.greedy = false
}

// Restart ends a crash. After a power cut, each unsynced change may be lost or torn.
func (d *Dir) Restart(powerCut bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dead, d.fault = false, nil
	if !powerCut {
		return
	}
	for _, change := range d.pending {
		if d.random.IntN(2) == 0 {
			change(d.syncedNames)
		}
	}
	d.names, d.pending = maps.Clone(d.syncedNames), nil
	for _, name := range slices.Sorted(maps.Keys(d.names)) {
		d.names[name].losePower(d.random)
	}
}

// Kill makes every operation fail until Restart.
func (d *Dir) Kill() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.dead = true
}

// Edit changes a file on the disk itself, as a bad medium would.
func (d *Dir) Edit(name string, edit func([]byte) []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	node := d.names[name]
	node.cached = edit(node.cached)
	node.stored, node.dirty = slices.Clone(node.cached), nil
}

// do runs a changing operation, unless a fault comes first.
func (d *Dir) do(operation string, change func() error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.count(operation); err != nil {
		return err
	}
	return change()
}

func (d *Dir) count(operation string) error {
	if d.dead {
		return ErrDead
	}
	if d.operations++; d.operations == d.faultAt && d.fault != nil {
		d.struck, d.dead = operation, errors.Is(d.fault, ErrDead)
		return d.fault
	}
	return nil
}

func (d *Dir) changeNames(change func(map[string]*inode)) {
	change(d.names)
	d.pending = append(d.pending, change)
}

func (d *Dir) free() int64 {
	free := d.capacityBytes - d.foreignBytes
	for _, node := range d.names {
		free -= int64(len(node.cached)) + node.reservedBytes
	}
	return max(0, free)
}

// Path implements vfs.Dir.
func (d *Dir) Path(name string) string { return name }

// Lock implements vfs.Dir.
func (d *Dir) Lock() (io.Closer, error) { return io.NopCloser(nil), nil }

// List implements vfs.Dir.
func (d *Dir) List() (infos []vfs.Info, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(d.names)) {
		infos = append(infos, vfs.Info{Name: name, Bytes: int64(len(d.names[name].cached))})
	}
	return infos, nil
}

// Create implements vfs.Dir.
func (d *Dir) Create(name string) (vfs.File, error) {
	node := &inode{}
	err := d.do("create "+name, func() error {
		d.changeNames(func(names map[string]*inode) { names[name] = node })
		return nil
	})
	if err != nil {
		return nil, err
	}
	return &file{d, name, node}, nil
}

// Open implements vfs.Dir.
func (d *Dir) Open(name string) (vfs.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if node := d.names[name]; node != nil {
		return &file{d, name, node}, nil
	}
	return nil, fs.ErrNotExist
}

// OpenToWrite implements vfs.Dir.
func (d *Dir) OpenToWrite(name string) (vfs.File, error) { return d.Open(name) }

// Rename implements vfs.Dir.
func (d *Dir) Rename(from, to string) error {
	return d.do("rename "+to, func() error {
		node := d.names[from]
		d.changeNames(func(names map[string]*inode) {
			names[to] = node
			delete(names, from)
		})
		return nil
	})
}

// Remove implements vfs.Dir.
func (d *Dir) Remove(name string) error {
	return d.do("remove "+name, func() error {
		if d.names[name] == nil {
			return fs.ErrNotExist
		}
		d.changeNames(func(names map[string]*inode) { delete(names, name) })
		return nil
	})
}

// Sync implements vfs.Dir.
func (d *Dir) Sync() error {
	return d.do("sync folder", func() error {
		d.syncedNames, d.pending = maps.Clone(d.names), nil
		return nil
	})
}

// SetAside implements vfs.Dir, but keeps nothing.
func (d *Dir) SetAside(name string) (string, error) {
	return name, d.do("set aside "+name, func() error { return nil })
}

// Reserve implements vfs.Dir.
func (d *Dir) Reserve(name string, bytes int64) error {
	return d.do("reserve "+name, func() error {
		if d.names[name] == nil {
			node := &inode{}
			d.changeNames(func(names map[string]*inode) { names[name] = node })
		}
		node := d.names[name]
		if bytes-node.reservedBytes > d.free() {
			return syscall.ENOSPC
		}
		node.reservedBytes = bytes
		return nil
	})
}

// Reserved implements vfs.Dir.
func (d *Dir) Reserved(name string) int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if node := d.names[name]; node != nil {
		return node.reservedBytes
	}
	return 0
}

// Usage implements vfs.Dir.
func (d *Dir) Usage() (freeBytes, totalBytes int64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.greedy {
		d.foreignBytes += d.free()
	}
	return d.free(), d.capacityBytes, nil
}
