package testenv

import (
	"context"
	"net"
	"os/exec"
	"sync"
	"testing"
)

func TestFreeAddressIsFreeWhileProcessesStart(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var starters sync.WaitGroup
	defer starters.Wait()
	defer stop()
	for range 4 {
		starters.Go(func() {
			for ctx.Err() == nil {
				_ = exec.Command("true").Run()
			}
		})
	}
	for range 1000 {
		t.Run("", func(t *testing.T) {
			listener, err := net.Listen("tcp", FreeAddress(t))
			if err != nil {
				t.Fatal(err)
			}
			_ = listener.Close()
		})
	}
}
