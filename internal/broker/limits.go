package broker

// maxWindowCredit bounds how many waiting messages pass as about to be sent.
const maxWindowCredit = 1024

// hasRoom reports whether the queue is within its limits with so much more in it.
// Deliveries that have begun do not count, nor do those that are about to: a
// burst must not overflow only because the writer has not had its turn. It needs
// a Batch, without which Waiting and Len may be of different moments.
func (s *session) hasRoom(limits *settings, messages, bytes int) bool {
	return s.hasPlaces(limits, messages) && s.hasMemory(limits, messages, bytes) && s.fitsBudget(bytes)
}

func (s *session) hasPlaces(limits *settings, messages int) bool {
	waiting, length := s.queue.Waiting(), s.queue.Len()
	excess := waiting + messages - limits.MaxOfflineMessages
	if s.conn != nil {
		credit := min(max(s.conn.sender.window.size-(length-waiting), 0), maxWindowCredit)
		excess = waiting + messages - credit - limits.MaxQueuedMessages
	}
	return excess <= 0
}

// hasMemory applies max_queued_memory. It always lets one message fit, or a large one could never be delivered.
func (s *session) hasMemory(limits *settings, messages, bytes int) bool {
	return !s.queue.InMemory() || s.queue.Len()+messages <= 1 || s.queue.Bytes()+int64(bytes) <= limits.MaxQueuedMemory
}
