package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"time"

	"github.com/eclipse/paho.golang/paho"
	"github.com/spf13/cobra"

	"holdfast/internal/cli"
	"holdfast/router"
)

func init() {
	cmd := &cobra.Command{
		Use:   "pub TOPIC [PAYLOAD]",
		Short: "Publish a message to the local broker",
		Long: `Publish a message to the local broker, and wait for its acknowledgement. It exits with 1 if that is a refusal.

Without PAYLOAD or --file, the payload is what is piped in, or else empty.`,
		Example: `  holdfast pub plant/line1/temp 21.5
  holdfast pub plant/line1/state running --retain --user press --password-file press.secret
  holdfast pub camera/last < photo.jpg
  holdfast pub plant/line1/temp -- -4`,
		Args: cobra.RangeArgs(1, 2),
	}
	local := localClientFlags(cmd)
	retain := cmd.Flags().BoolP("retain", "r", false, "make it the topic's retained value; an empty payload clears that")
	file := cmd.Flags().StringP("file", "f", "", "read the payload from this `FILE`")
	expiry := cmd.Flags().Duration("expiry", 0, "the message expires after this long, in whole seconds")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		message := &paho.Publish{Topic: args[0], QoS: local.qos, Retain: *retain, Properties: &paho.PublishProperties{}}
		if err := router.ValidateTopic(message.Topic); err != nil {
			return cli.Usage(fmt.Errorf("invalid topic %q: %w", message.Topic, err))
		} else if *expiry < 0 || *expiry%time.Second != 0 || expiry.Seconds() > math.MaxUint32 {
			return cli.Usage(errors.New("--expiry takes whole seconds, such as 30s or 2h"))
		} else if *expiry > 0 {
			message.Properties.MessageExpiry = new(uint32(expiry.Seconds()))
		}
		source, err := payloadSource(cmd, args[1:], *file)
		if err != nil {
			return cli.Usage(err)
		}
		defer source.Close()
		return publish(cmd, local, message, source)
	}
	root.AddCommand(cmd)
}

func payloadSource(cmd *cobra.Command, payload []string, file string) (io.ReadCloser, error) {
	switch {
	case len(payload) > 0 && file != "":
		return nil, errors.New("give the payload once: as an argument or with --file")
	case file != "":
		return os.Open(file)
	case len(payload) > 0 || cli.IsTerminal(cmd.InOrStdin()):
		return io.NopCloser(strings.NewReader(strings.Join(payload, ""))), nil
	}
	return io.NopCloser(cmd.InOrStdin()), nil
}

func publish(cmd *cobra.Command, local *localClient, message *paho.Publish, payload io.Reader) error {
	client, err := local.connect(cmd)
	if err != nil {
		return err
	}
	defer client.Close()
	limit := client.MaxPayloadBytes(message.Topic)
	if message.Payload, err = io.ReadAll(io.LimitReader(payload, int64(limit)+1)); err != nil {
		return fmt.Errorf("read the payload: %w", err)
	} else if len(message.Payload) > limit {
		return fmt.Errorf("the payload is over the %d bytes that broker.max_packet_size leaves for it", limit)
	}
	heard, err := client.Publish(cmd.Context(), message)
	if err == nil && !heard && !message.Retain {
		cmd.PrintErrln("Accepted, but no route takes the topic, and no client subscribes to it.")
	}
	return err
}
