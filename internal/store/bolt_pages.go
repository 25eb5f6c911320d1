package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"os"
)

// bbolt trusts every page number and length in its file. A wrong one can send
// it round a cycle until memory runs out, or have it write over live pages,
// and recover helps with neither. This file checks them first.
//
//	page:     id (8) | kind (2) | count (2) | further pages (4) | body
//	meta:     magic (4) | version (4) | page size (4) | flags (4) | root (8) | sequence (8) |
//	          free list (8) | pages in use (8) | transaction (8) | FNV-1a (8)
//	branch:   count * [offset (4) | key length (4) | child (8)]
//	leaf:     count * [flags (4) | offset (4) | key length (4) | value length (4)]
//	bucket:   root (8) | sequence (8) | its leaf page, if root is 0
//	free:     count * [page (8)]; a count of 0xFFFF means that the first element is the count
const (
	pageBytes    = 4096 // on every platform, so that files can be moved
	headerBytes  = 16
	elementBytes = 16
	bucketBytes  = 16
	metaSumAt    = 56

	branchPage   = 0x01
	leafPage     = 0x02
	freeListPage = 0x10
	bucketFlag   = 0x01

	maxTreeDepth = 32
	maxFileBytes = 1 << 30
)

var native = binary.NativeEndian

type pageChecker struct {
	file    *os.File
	claimed []bool // by page number
}

// checkPages returns how many bytes of the file are in use.
func checkPages(file *os.File) (usedBytes int64, err error) {
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	if info.Size() == 0 {
		return 0, errors.New("the file is empty")
	}
	meta, err := newestMeta(file)
	if err != nil {
		return 0, err
	}
	root, freeList, pages := native.Uint64(meta[16:]), native.Uint64(meta[32:]), native.Uint64(meta[40:])
	if pages > uint64(min(info.Size(), maxFileBytes))/pageBytes {
		return 0, fmt.Errorf("the file is truncated: it has %d bytes of %d", info.Size(), pages*pageBytes)
	}
	checker := pageChecker{file: file, claimed: make([]bool, pages)}
	if err := checker.tree(root, 0); err != nil {
		return 0, err
	}
	return int64(pages) * pageBytes, checker.freeList(freeList)
}

// newestMeta picks the meta page that bbolt will.
func newestMeta(file *os.File) ([]byte, error) {
	head := make([]byte, 2*pageBytes)
	if _, err := file.ReadAt(head, 0); err != nil {
		return nil, fmt.Errorf("the file is truncated or unreadable: %w", err)
	}
	var newest []byte
	for _, meta := range [][]byte{head[headerBytes:], head[pageBytes+headerBytes:]} {
		sum := fnv.New64a()
		_, _ = sum.Write(meta[:metaSumAt])
		sound := sum.Sum64() == native.Uint64(meta[metaSumAt:]) && native.Uint32(meta[8:]) == pageBytes
		if sound && (newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:])) {
			newest = meta
		}
	}
	if newest == nil {
		return nil, errors.New("neither meta page is valid")
	}
	return newest, nil
}

func (c *pageChecker) claim(id uint64) error {
	if id < 2 || id >= uint64(len(c.claimed)) || c.claimed[id] {
		return fmt.Errorf("page %d is out of range or used twice", id)
	}
	c.claimed[id] = true
	return nil
}

// read claims and returns a page with those that continue it.
func (c *pageChecker) read(id uint64) ([]byte, error) {
	if err := c.claim(id); err != nil {
		return nil, err
	}
	page := make([]byte, pageBytes)
	if _, err := c.file.ReadAt(page, int64(id)*pageBytes); err != nil {
		return nil, err
	}
	if native.Uint64(page) != id {
		return nil, fmt.Errorf("page %d has been overwritten", id)
	}
	further := uint64(native.Uint32(page[12:]))
	for n := range further {
		if err := c.claim(id + 1 + n); err != nil {
			return nil, err
		}
	}
	page = append(page, make([]byte, further*pageBytes)...)
	_, err := c.file.ReadAt(page[pageBytes:], int64(id+1)*pageBytes)
	return page, err
}

func (c *pageChecker) tree(id uint64, depth int) error {
	page, err := c.read(id)
	if err != nil {
		return err
	}
	return c.node(page, depth)
}

var errBadNode = errors.New("a page of the tree is malformed")

func (c *pageChecker) node(page []byte, depth int) error {
	if len(page) < headerBytes || depth > maxTreeDepth {
		return errBadNode
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if headerBytes+count*elementBytes > len(page) || kind != leafPage && (kind != branchPage || count == 0) {
		return errBadNode
	}
	check := c.leafElement
	if kind == branchPage {
		check = c.branchElement
	}
	for i := range count {
		if err := check(page[headerBytes+i*elementBytes:], depth+1); err != nil {
			return err
		}
	}
	return nil
}

func field(element []byte, at int) uint64 { return uint64(native.Uint32(element[at:])) }

func (c *pageChecker) branchElement(element []byte, depth int) error {
	if field(element, 0)+field(element, 4) > uint64(len(element)) {
		return errBadNode
	}
	return c.tree(native.Uint64(element[8:]), depth)
}

func (c *pageChecker) leafElement(element []byte, depth int) error {
	start := field(element, 4) + field(element, 8)
	end := start + field(element, 12)
	if end > uint64(len(element)) {
		return errBadNode
	}
	switch bucket := element[start:end]; {
	case field(element, 0)&bucketFlag == 0:
		return nil
	case len(bucket) < bucketBytes:
		return errBadNode
	case native.Uint64(bucket) != 0:
		return c.tree(native.Uint64(bucket), depth)
	case len(bucket) < bucketBytes+headerBytes || native.Uint16(bucket[bucketBytes+8:]) != leafPage:
		return errBadNode
	default:
		return c.node(bucket[bucketBytes:], depth)
	}
}

func (c *pageChecker) freeList(id uint64) error {
	page, err := c.read(id)
	if err != nil {
		return err
	}
	count, ids := uint64(native.Uint16(page[10:])), page[headerBytes:]
	if count == 0xFFFF {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if native.Uint16(page[8:]) != freeListPage || count > uint64(len(ids)/8) {
		return errors.New("the list of free pages is malformed")
	}
	for i := range count {
		if err := c.claim(native.Uint64(ids[8*i:])); err != nil {
			return err
		}
	}
	return nil
}
