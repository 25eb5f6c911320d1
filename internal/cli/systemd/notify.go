// Package systemd tells the service manager, if there is one, how the process is doing.
package systemd

import "github.com/coreos/go-systemd/v22/daemon"

// Ready says that the local broker serves.
func Ready() { _, _ = daemon.SdNotify(false, daemon.SdNotifyReady) }

// Stopping says that a graceful stop has begun.
func Stopping() { _, _ = daemon.SdNotify(false, daemon.SdNotifyStopping) }
