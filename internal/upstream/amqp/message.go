package amqp

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"holdfast/internal/api/clock"
	"holdfast/outbox"
	"holdfast/router"
)

const (
	maxShortStringBytes = 255

	// sequenceHeader tells which message RabbitMQ has returned: a return has no delivery tag.
	sequenceHeader = "x-holdfast-sequence"
	// escapePrefix goes before a user property whose name would act as an instruction.
	escapePrefix          = "x-mqtt-"
	responseTopicHeader   = "x-mqtt-response-topic"
	correlationDataHeader = "x-mqtt-correlation-data"
	contentTypeHeader     = "x-mqtt-content-type"

	// Upper bounds on what the encoding adds to all properties, and to each header.
	frameOverheadBytes, headerOverheadBytes = 256, 32
)

// limits are a connection's bounds on one message; 0 means none.
type limits struct{ frameBytes, messageBytes int }

// convert returns a message's routing key and content, or a *outbox.Refusal.
func convert(m *router.Message, limit limits, now time.Time) (string, amqp091.Publishing, error) {
	content := amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: m.Payload, Headers: amqp091.Table{}}
	if len(m.Topic) > maxShortStringBytes || !utf8.ValidString(m.Topic) {
		detail := fmt.Sprintf("a routing key is at most 255 bytes of UTF-8, and the topic has %d bytes", len(m.Topic))
		return "", content, &outbox.Refusal{Reason: outbox.ReasonInvalidTopic, Detail: detail}
	}
	if limit.messageBytes > 0 && m.Size() > limit.messageBytes {
		return "", content, tooLarge("the message", m.Size(), limit.messageBytes)
	}
	if err := addHeaders(content.Headers, m.Properties, limit.frameBytes); err != nil {
		return "", content, err
	}
	addProperties(&content, m.Properties)
	if m.ArrivedUnixMs != 0 {
		content.Timestamp = clock.Wall(m.ArrivedUnixMs)
	}
	// RabbitMQ closes the channel over an expiration that it finds too long.
	if leftMs := m.ExpiresUnixMs - clock.UnixMs(now); m.ExpiresUnixMs != 0 && leftMs <= math.MaxUint32 {
		content.Expiration = strconv.FormatInt(max(leftMs, 1), 10)
	}
	return strings.ReplaceAll(m.Topic, "/", "."), content, nil
}

func addHeaders(headers amqp091.Table, properties router.Properties, frameBytes int) error {
	size := frameOverheadBytes + len(properties)
	for name, value := range properties.Users() {
		if name == "CC" || name == "BCC" || name == sequenceHeader { // RabbitMQ routes by the first two
			name = escapePrefix + name
		}
		if len(name) > maxShortStringBytes {
			return tooLarge("the name of a user property", len(name), maxShortStringBytes)
		}
		size += headerOverheadBytes
		switch earlier := headers[name].(type) {
		case string:
			headers[name] = []any{earlier, value}
		case []any:
			headers[name] = append(earlier, value)
		default:
			headers[name] = value
		}
	}
	if frameBytes > 0 && size > frameBytes { // they cannot span frames
		return tooLarge("the header frame", size, frameBytes)
	}
	return nil
}

func addProperties(content *amqp091.Publishing, properties router.Properties) {
	if kind := properties.ContentType(); len(kind) <= maxShortStringBytes {
		content.ContentType = kind
	} else {
		content.Headers[contentTypeHeader] = kind
	}
	if data := properties.CorrelationData(); len(data) <= maxShortStringBytes && utf8.Valid(data) {
		content.CorrelationId = string(data)
	} else {
		content.Headers[correlationDataHeader] = data
	}
	if topic := properties.ResponseTopic(); topic != "" {
		content.Headers[responseTopicHeader] = topic
	}
}

func tooLarge(what string, bytes, limit int) error {
	return &outbox.Refusal{Reason: outbox.ReasonTooLarge, Detail: fmt.Sprintf("%s has %d bytes, and the limit is %d", what, bytes, limit)}
}
