package broker

import (
	"hash/crc32"

	"holdfast/internal/mqtt"
)

// receipt stands for a client's QoS 2 publish until its PUBREL.
type receipt struct {
	connection uint64 // the serial of the one it came on; 0 for an earlier run's
	checksum   uint32 // 0 in a session that ends with its connection
}

// isRepeatedBy judges a publish that has the same packet ID and no DUP flag. Some
// clients resend like that. But a device that lost power in mid-exchange resumes
// its session with the first ID again, and its new message must not be swallowed.
func (r receipt) isRepeatedBy(later receipt) bool {
	return later.connection == r.connection || later.checksum == r.checksum
}

func contentChecksum(p *mqtt.Publish) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(p.Topic)), crc32.IEEETable, p.Payload)
}

func (s *session) noteReceived(packetID uint16, r receipt) {
	if s.received == nil {
		s.received = map[uint16]receipt{}
	}
	s.received[packetID] = r
}
