package machine

// A broker that reports a session which the ledger does not know may hold filters
// that nobody remembers. A session that only sends can go on without a record, as it
// must with a broker that always reports one. It stops for an operator as soon as it
// would have to subscribe, or to acknowledge a delivery.

// lacksBaseline reports whether the connection is to a session of which the ledger has, and will get, no record.
func (m *Machine) lacksBaseline() bool {
	return m.conn != nil && m.conn.SessionPresent && !m.cache.found && !m.cache.create && !m.conn.closing
}

// checkBaseline stops a session without a baseline that has filters to subscribe to, and ends a task, which needs the record.
func (m *Machine) checkBaseline() {
	if !m.lacksBaseline() || m.halt != nil {
		return
	}
	if len(m.settings.Routes) > 0 {
		m.halt = &halt{reason: ReasonBaselineRequired, forRoutes: true}
	}
	m.finishTask(ErrNoBaseline)
}

// needsBaseline reports whether a task is held up for want of one.
func (m *Machine) needsBaseline() bool {
	return m.lacksBaseline() || m.halt != nil && m.halt.reason == ReasonBaselineRequired
}
