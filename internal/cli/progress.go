package cli

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// ShowProgress says every few seconds that some work goes on, until stop is called.
func ShowProgress(w io.Writer, work string) (stop func()) {
	start, ticker, done := time.Now(), time.NewTicker(3*time.Second), make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for {
			select {
			case <-done:
				return
			case <-ticker.C:
				_, _ = fmt.Fprintf(w, "%s (%s)\n", work, time.Since(start).Round(time.Second))
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		running.Wait()
	}
}
