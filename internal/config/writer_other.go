//go:build !linux

package config

// isOpenForWriting has no portable answer, so stable content has to do.
func isOpenForWriting(string) bool { return false }
