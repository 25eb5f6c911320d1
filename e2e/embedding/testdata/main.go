// This program embeds Holdfast. It publishes the numbers up to its second argument, and
// prints those that its subscription gets. Its handler hangs on the number in the third.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"

	"holdfast/router"
	"holdfast/runtime"
)

func main() {
	ctx := context.Background()
	node, err := runtime.Start(ctx, runtime.Options{Config: os.Args[1]})
	if err != nil {
		log.Fatal(err)
	}
	err = node.Subscribe(ctx, "numbers", "numbers", func(ctx context.Context, m router.Message) error {
		if string(m.Payload) == os.Args[3] {
			fmt.Println("hanging")
			<-ctx.Done()
			return ctx.Err()
		}
		_, err := fmt.Printf("handled %s\n", m.Payload)
		return err
	})
	count, _ := strconv.Atoi(os.Args[2])
	for i := 1; err == nil && i <= count; i++ {
		err = node.Publish(ctx, router.Message{Topic: "numbers", Payload: []byte(strconv.Itoa(i))})
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("published")
	log.Fatal(node.Wait())
}
