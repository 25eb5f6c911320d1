package faultfs

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"syscall"
)

// sectorBytes is far below a real sector, so that small logs tear in many ways.
const sectorBytes = 48

type span struct{ from, before int }

// inode is a file as the cache shows it and as the disk has it.
type inode struct {
	cached, stored []byte
	dirty          []span
	reservedBytes  int64
}

func resize(b []byte, size int) []byte {
	return append(b, make([]byte, max(0, size-len(b)))...)[:size]
}

// store copies the sectors that keep says yes to from the cache to the disk.
func (n *inode) store(size int, keep func() bool) {
	n.stored = resize(n.stored, size)
	for _, s := range n.dirty {
		before := min(s.before, size, len(n.cached))
		for from := s.from; from < before; from += sectorBytes - from%sectorBytes {
			if keep() {
				copy(n.stored[from:], n.cached[from:min(before, from+sectorBytes-from%sectorBytes)])
			}
		}
	}
	n.dirty = nil
}

// losePower leaves any size between the old and the new, and zeros or stale bytes for lost sectors.
func (n *inode) losePower(random *rand.Rand) {
	low, high := min(len(n.stored), len(n.cached)), max(len(n.stored), len(n.cached))
	size := []int{low, high, high, low + random.IntN(high-low+1)}[random.IntN(4)]
	lossRate := []float64{0, 0.02, 0.5, 1}[random.IntN(4)]
	n.store(size, func() bool { return random.Float64() >= lossRate })
	n.cached = slices.Clone(n.stored)
}

type file struct {
	dir  *Dir
	name string
	node *inode
}

func (f *file) ReadAt(p []byte, offset int64) (int, error) {
	f.dir.mu.Lock()
	defer f.dir.mu.Unlock()
	return bytes.NewReader(f.node.cached).ReadAt(p, offset)
}

// WriteAt writes a part if it fails.
func (f *file) WriteAt(p []byte, offset int64) (int, error) {
	d, node := f.dir, f.node
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.dead {
		return 0, ErrDead
	}
	err := d.count("write " + f.name)
	if err != nil {
		p = p[:d.random.IntN(len(p)+1)]
	}
	if room := max(0, int64(len(node.cached))+d.free()-offset); int64(len(p)) > room {
		if p = p[:room]; err == nil {
			err = syscall.ENOSPC
		}
	}
	if before := int(offset) + len(p); len(p) > 0 {
		node.cached = resize(node.cached, max(len(node.cached), before))
		copy(node.cached[offset:], p)
		node.dirty = append(node.dirty, span{int(offset), before})
	}
	return len(p), err
}

func (f *file) Truncate(size int64) error {
	return f.dir.do("truncate "+f.name, func() error {
		f.node.cached = resize(f.node.cached, int(size))
		return nil
	})
}

// Sync fails as Linux does: the pages stay in the cache, but count as clean.
func (f *file) Sync() error {
	d := f.dir
	if d.BeforeSync != nil {
		d.BeforeSync(f.name)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	err := d.count("sync " + f.name)
	if err == nil {
		f.node.store(len(f.node.cached), func() bool { return true })
	} else if !d.dead {
		f.node.dirty = nil
	}
	return err
}

func (f *file) Close() error { return nil }
