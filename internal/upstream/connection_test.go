package upstream

import (
	"sync"
	"testing"
	"testing/synctest"
)

// hungLink is a destination that has stopped reading.
type hungLink struct {
	destination
	closed chan struct{}
	once   sync.Once
}

func (l *hungLink) Close()                { l.once.Do(func() { close(l.closed) }) }
func (l *hungLink) Done() <-chan struct{} { return l.closed }

func TestCloseEndsASendThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, sendEnded := &hungLink{closed: make(chan struct{})}, false
		c := &connection{link: hung, serving: true, stopSending: func() {}}
		c.sending.Go(func() {
			<-hung.closed
			sendEnded = true
		})
		if c.close(); !sendEnded {
			t.Fatal("close returned while a send was under way")
		}
	})
}
