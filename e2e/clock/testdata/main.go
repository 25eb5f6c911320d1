// This program is `holdfast run` on a board whose clock is ten days slow, until SIGUSR1 corrects it.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"holdfast/internal/api/clock"
	"holdfast/runtime"
)

func main() {
	const slowBy = 10 * 24 * time.Hour
	corrected := make(chan os.Signal, 1)
	signal.Notify(corrected, syscall.SIGUSR1)
	clock.SimulateStep(-slowBy)
	node, err := runtime.Start(context.Background(), runtime.Options{ConfigFile: "holdfast.yaml"})
	if err != nil {
		log.Fatal(err)
	}
	<-corrected
	clock.SimulateStep(slowBy)
	log.Fatal(node.Wait())
}
