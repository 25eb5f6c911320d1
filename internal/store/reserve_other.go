//go:build !linux

package store

import "os"

// reserve does nothing: APFS copies on write, so allocated blocks promise no room.
func reserve(*os.File, int64) {}
