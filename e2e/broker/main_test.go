// Package broker_test proves the local broker's guarantees on the built binary.
package broker_test

import (
	"testing"

	"holdfast/e2e/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
