package mosquittodb

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"strings"

	"holdfast/internal/mqtt"
	"holdfast/router"
)

// A mosquitto.db is a header and then chunks, each a type, a length and a C struct
// that its strings follow. Numbers are big-endian, except that those of 64 bits have
// the order of the machine that wrote them. There is no checksum.
const (
	magic       = "\x00\xb5\x00mosquitto db"
	headerBytes = len(magic) + 8 // an unused CRC, and the version

	chunkConfig       = 1
	chunkMessage      = 2
	chunkDelivery     = 3
	chunkRetained     = 4
	chunkSubscription = 5
	chunkClient       = 6
)

// The states of a delivery that matter here.
const (
	stateAwaitsPubrec  = 5
	stateResendPubrel  = 6
	stateAwaitsPubcomp = 9
	stateQueued        = 11
)

const neverExpires = math.MaxUint32

// database is the content of a mosquitto.db. Its messages point into the file's bytes.
type database struct {
	version uint32
	// stopped is false for a file that was saved while Mosquitto ran.
	stopped  bool
	messages []*message
	retained []*message
	clients  []*client
}

type message struct {
	router.Message
	// used is set once a queue or a retained value refers to it.
	used bool
}

type client struct {
	id, username string
	// expirySeconds is 0 for a session that ended with its connection, and for a bridge before Mosquitto 2.1.
	expirySeconds uint32
	endsUnix      int64 // 0 if it was connected, or never ends
	subscriptions []subscription
	// outgoing is its queue, in order. incoming has its own QoS 2 publishes that await PUBREL.
	outgoing, incoming []delivery
}

type subscription struct {
	mqtt.Subscription
	id uint32
}

type delivery struct {
	*message
	qos, state     byte
	retain         bool
	packetID       uint16
	subscriptionID uint32
}

func checkHeader(content []byte) (version uint32, err error) {
	switch {
	case len(content) == 0:
		return 0, errors.New("it is empty, so Mosquitto has saved nothing in it; check persistence_location in mosquitto.conf")
	case bytes.HasPrefix(content, []byte("SQLite format 3")):
		return 0, errors.New("it is the database of the persist-sqlite plugin, which cannot be imported; name the mosquitto.db that `persistence true` writes")
	case len(content) < headerBytes || !bytes.HasPrefix(content, []byte(magic)):
		return 0, errors.New("it is not a mosquitto.db, or its start is damaged; name the file in Mosquitto's persistence_location")
	}
	switch version = binary.BigEndian.Uint32(content[headerBytes-4:]); {
	case version < 5:
		return 0, fmt.Errorf("it has format %d, from before Mosquitto 1.6; start and stop a newer Mosquitto on a copy, which converts it", version)
	case version > 6:
		return 0, fmt.Errorf("it has format %d, and this Holdfast reads 5 and 6, those of Mosquitto 1.6 to 2.1", version)
	}
	return version, nil
}

type parser struct {
	database
	configured bool
	byStoreID  map[uint64]*message
	byClientID map[string]*client
}

func parse(content []byte) (*database, error) {
	version, err := checkHeader(content)
	if err != nil {
		return nil, err
	}
	p := parser{database: database{version: version}, byStoreID: map[uint64]*message{}, byClientID: map[string]*client{}}
	file := cursor{rest: content[headerBytes:]}
	for len(file.rest) > 0 || !p.configured {
		offset := len(content) - len(file.rest)
		kind := file.uint32()
		body := cursor{rest: file.take(file.uint32())}
		if file.short {
			err = errors.New("it is cut short")
		} else if err = p.chunk(kind, &body); body.short {
			err = errors.New("a record is shorter than its fields")
		}
		if err != nil {
			return nil, fmt.Errorf("it is damaged at byte %d: %w; use a copy from a clean stop of Mosquitto", offset, err)
		}
	}
	return &p.database, nil
}

func (p *parser) chunk(kind uint32, c *cursor) error {
	if (kind == chunkConfig) == p.configured {
		return errors.New("its opening record is missing or out of place")
	}
	var err error
	switch kind {
	case chunkConfig:
		err = p.readConfig(c)
	case chunkMessage:
		err = p.readMessage(c)
	case chunkDelivery:
		err = p.readDelivery(c)
	case chunkRetained:
		var m *message
		m, err = p.use(c.uint64())
		p.retained = append(p.retained, m)
	case chunkSubscription:
		err = p.readSubscription(c)
	case chunkClient:
		err = p.readClient(c)
	default:
		err = fmt.Errorf("no record has the type %d", kind)
	}
	if err == nil && len(c.rest) > 0 {
		return errors.New("a record is longer than its fields")
	}
	return err
}

func (p *parser) readConfig(c *cursor) error {
	c.uint64() // the last store ID
	p.configured, p.stopped = true, c.byte() != 0
	if idBytes := c.byte(); idBytes != 8 || len(c.rest) != 2 && len(c.rest) != 6 { // padding, by machine
		return errors.New("its opening record is not valid")
	}
	c.rest = nil
	return nil
}

func (p *parser) readMessage(c *cursor) error {
	storeID, expiresUnix, payloadBytes := c.uint64(), c.unixTime(), c.uint32()
	c.uint16() // the publisher's packet ID
	sourceBytes := uint32(c.uint16()) + uint32(c.uint16())
	topicBytes := c.uint16()
	c.uint16() // the publisher's port
	qos, retain := c.byte(), c.byte()
	c.take(sourceBytes)
	topic, payload := c.text(topicBytes), c.take(payloadBytes)
	properties, err := c.properties()
	switch {
	case err != nil:
		return err
	case qos > 2 || retain > 1 || router.ValidateTopic(topic) != nil || p.byStoreID[storeID] != nil:
		return errors.New("a message is not valid")
	}
	m := &message{Message: router.Message{
		Topic: topic, Payload: payload, Properties: properties.Properties, ExpiresUnixMs: expiresUnix * 1000, QoS: qos, Retain: retain == 1,
	}}
	p.byStoreID[storeID], p.messages = m, append(p.messages, m)
	return nil
}

func (p *parser) use(storeID uint64) (*message, error) {
	m := p.byStoreID[storeID]
	if m == nil {
		return nil, errors.New("a record refers to a message that is not there")
	}
	m.used = true
	return m, nil
}

func (p *parser) readDelivery(c *cursor) error {
	m, missing := p.use(c.uint64())
	d := delivery{message: m, packetID: c.uint16()}
	idBytes := c.uint16()
	d.qos, d.state, d.retain = c.byte(), c.byte(), c.byte()>>4 != 0
	direction := c.byte()
	owner := p.byClientID[c.text(idBytes)]
	properties, err := c.properties()
	if len(properties.SubscriptionIDs) > 0 {
		d.subscriptionID = properties.SubscriptionIDs[0]
	}
	switch {
	case missing != nil:
		return missing
	case err != nil:
		return err
	case owner == nil || d.qos > 2 || d.state > stateQueued || direction > 1:
		return errors.New("a queued message is not valid")
	case direction == 0:
		owner.incoming = append(owner.incoming, d)
	default:
		owner.outgoing = append(owner.outgoing, d)
	}
	return nil
}

func (p *parser) readSubscription(c *cursor) error {
	s := subscription{id: c.uint32()}
	idBytes, filterBytes := c.uint16(), c.uint16()
	qos, options := c.byte(), c.byte()
	c.uint16() // padding
	owner := p.byClientID[c.text(idBytes)]
	s.Subscription = mqtt.Subscription{Filter: c.text(filterBytes), QoS: qos, NoLocal: options&4 != 0, RetainAsPublished: options&8 != 0}
	switch {
	case qos > 2 || s.id > mqtt.MaxSubscriptionID || router.ValidateFilter(s.Filter) != nil:
		return errors.New("a subscription is not valid")
	case owner != nil: // Mosquitto saves those of a bridge with local_cleansession, but not the bridge
		owner.subscriptions = append(owner.subscriptions, s)
	}
	return nil
}

func (p *parser) readClient(c *cursor) error {
	cl := &client{endsUnix: c.unixTime(), expirySeconds: c.uint32()}
	c.uint16() // the last packet ID
	idBytes, nameBytes := c.uint16(), uint16(0)
	if p.version > 5 {
		c.uint16() // the listener's port
		if nameBytes = c.uint16(); len(c.rest) == 4+int(idBytes)+int(nameBytes) {
			c.uint32() // padding, which 32-bit x86 lacks
		}
	}
	cl.id, cl.username = c.text(idBytes), c.text(nameBytes)
	if !mqtt.IsPortableName(cl.id) || cl.id == "" || p.byClientID[cl.id] != nil {
		return errors.New("a client is not valid")
	}
	if strings.Contains(cl.username, "\x00") {
		cl.username = "" // see userInDoubt: this one plainly overruns the name before it
	}
	p.byClientID[cl.id], p.clients = cl, append(p.clients, cl)
	return nil
}

// cursor yields zeros once it has run short.
type cursor struct {
	rest  []byte
	short bool
}

func (c *cursor) take(count uint32) []byte {
	if uint64(count) > uint64(len(c.rest)) {
		c.rest, c.short = nil, true
		return nil
	}
	taken := c.rest[:count:count]
	c.rest = c.rest[count:]
	return taken
}

func (c *cursor) number(size uint32) (n uint64) {
	for _, b := range c.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (c *cursor) byte() byte               { return byte(c.number(1)) }
func (c *cursor) uint16() uint16           { return uint16(c.number(2)) }
func (c *cursor) uint32() uint32           { return uint32(c.number(4)) }
func (c *cursor) uint64() uint64           { return c.number(8) }
func (c *cursor) text(count uint16) string { return string(c.take(uint32(count))) }

// unixTime takes whichever byte order gives a time within reach.
func (c *cursor) unixTime() int64 {
	const farthest = 1 << 40
	n := c.uint64()
	return int64(min(n, bits.ReverseBytes64(n), farthest))
}

// properties reads the rest of a record, if there is any, as a PUBLISH's property list.
func (c *cursor) properties() (p mqtt.Publish, err error) {
	if len(c.rest) == 0 {
		return p, nil
	}
	body := append([]byte("\x00\x01t"), c.rest...)
	c.rest = nil
	err = mqtt.Decoder{Version: mqtt.V5, FromServer: true}.Publish(mqtt.Frame{Type: mqtt.PUBLISH, Body: body}, &p)
	if err != nil || len(p.Payload) > 0 {
		return p, errors.New("a message's properties are not valid")
	}
	return p, nil
}
