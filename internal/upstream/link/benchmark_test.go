package link

import (
	"io"
	"math"
	"strings"
	"testing"

	"holdfast/internal/mqtt"
)

// The broker in these is a script, so that they measure the link alone.
var benchmarkMessage = message("plant/line1/sensor7", strings.Repeat("x", 256), 1)

func BenchmarkOutbound(b *testing.B) {
	c, broker := scripted(b, Options{}, mqtt.Properties{ReceiveMaximum: 1024})
	go func() {
		var p mqtt.Publish
		for answers := []byte(nil); broker.reader.Fill() == nil; answers = answers[:0] {
			for frame, ok := broker.reader.Next(); ok; frame, ok = broker.reader.Next() {
				_ = broker.decoder.Publish(frame, &p)
				answers = mqtt.Ack{Type: mqtt.PUBACK, PacketID: p.PacketID}.Append(answers, mqtt.V5)
			}
			_, _ = broker.Write(answers)
		}
	}()
	b.ResetTimer()
	for sent, confirmed := 0, 0; confirmed < b.N; confirmed += len(<-c.Confirms()) {
		for ; sent < min(b.N, confirmed+c.Window()); sent++ {
			must(b, c.Send(uint64(sent), benchmarkMessage))
		}
		must(b, c.Flush())
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
}

func BenchmarkInbound(b *testing.B) {
	const burst, pubackBytes = 1024, 4
	url, accepted := listenScript(b, new(mqtt.Connack).Append(nil, mqtt.V5))
	c, broker := dial(b, Options{URL: url}), receive(b, accepted)
	c.Start(func(batch []Delivery) { _ = c.Ack(acks(batch)) })
	b.ResetTimer()
	var out []byte
	p := mqtt.NewPublish(benchmarkMessage, 0)
	for sent := 0; sent < b.N; out = out[:0] {
		count := min(burst, b.N-sent)
		for range count {
			p.PacketID = uint16(sent%math.MaxUint16) + 1
			out, sent = p.Append(out, mqtt.V5), sent+1
		}
		_, err := broker.Write(out)
		must(b, err)
		_, err = io.CopyN(io.Discard, broker, int64(count*pubackBytes))
		must(b, err)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "messages/s")
}
