// Package cli holds what commands share: exit codes, output and confirmation.
package cli

import "errors"

type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage marks an error as wrong usage or config, which exits with 2.
func Usage(err error) error {
	if err == nil {
		return nil
	}
	return usageError{err}
}

// ExitCode is 0 for nil, 2 for an error marked by Usage, and otherwise 1.
func ExitCode(err error) int {
	if err == nil {
		return 0
	}
	if errors.As(err, new(usageError)) {
		return 2
	}
	return 1
}
