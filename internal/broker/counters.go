package broker

import (
	"errors"

	"holdfast/internal/mqtt"
)

// counters count since the start, under the broker's lock.
type counters struct {
	accepted             uint64
	mostConnected        int
	sessionsExpired      uint64
	subscriptionsRefused uint64
	gaveWay              uint64 // of lost, the messages that max_memory cost

	packetsReceived, packetsSent   uint64
	messagesReceived, messagesSent uint64
	bytesReceived, bytesSent       uint64
	unheard                        uint64

	lost   [lossKinds]uint64
	closed [closeKinds]uint64
}

// loss is a rule by which a message does not reach a client. One that was
// accepted is dropped, or discarded if it was never promised; a refused one was not accepted.
type loss int

const (
	droppedOverflow loss = iota
	droppedOffline
	droppedExpired
	droppedRetainedExpired
	droppedSessionEnded
	droppedTooLarge
	droppedNotAuthorized
	droppedWill
	droppedByOperator
	droppedRetainedDeleted
	discardedAbsent
	discardedSlowReader
	discardedCleanSession
	refusedNotAuthorized
	refusedTooDeep
	refusedLogFull
	refusedQueueFull
	refusedRetainedFull
	refusedNoMemory
	refusedByRoute
	lossKinds
)

func (l loss) isDrop() bool    { return l < discardedAbsent }
func (l loss) isRefusal() bool { return l >= refusedNotAuthorized }

// losses has each kind's metric label, and its log line unless it is routine.
var losses = [lossKinds]struct{ label, warning string }{
	droppedOverflow:        {"overflow", "dropped messages from full client queues: see max_queued_messages, max_offline_messages, max_queued_memory and max_memory"},
	droppedOffline:         {"offline_queueing_off", ""},
	droppedExpired:         {"expired", ""},
	droppedRetainedExpired: {"retained_expired", ""},
	droppedSessionEnded:    {"session_ended", "dropped the queued messages of sessions that expired or were started afresh"},
	droppedTooLarge:        {"too_large", "dropped messages above a client's Maximum Packet Size"},
	droppedNotAuthorized:   {"not_authorized", "dropped queued messages that the ACL no longer lets their client read"},
	droppedWill:            {"will_refused", "found no room for wills in a route, the log or the retained messages"},
	droppedByOperator:      {"operator", ""},
	droppedRetainedDeleted: {"retained_deleted", ""},
	discardedAbsent:        {"qos0_client_absent", ""},
	discardedSlowReader:    {"qos0_slow_reader", "discarded QoS 0 messages for clients that read too slowly: see max_queued_memory and max_memory"},
	discardedCleanSession:  {"clean_session_ended", ""},
	refusedNotAuthorized:   {"not_authorized", "refused publishes that the ACL denies, or on reserved topics"},
	refusedTooDeep:         {"topic_too_deep", "refused publishes beyond max_topic_depth"},
	refusedLogFull:         {"log_full", "refused publishes because the log is full"},
	refusedQueueFull:       {"queue_full", "refused publishes because a subscriber's queue is full and queue_overflow is reject"},
	refusedRetainedFull:    {"retained_full", "refused retained messages beyond max_retained_bytes"},
	refusedNoMemory:        {"memory", "refused retained messages or QoS 2 publishes for which max_memory has no room"},
	refusedByRoute:         {"route", "refused publishes that a route could not take"},
}

// closeKind is why a connection ended.
type closeKind int

const (
	closedByClient closeKind = iota
	closedByNetwork
	closedByShutdown
	closedTakenOver
	closedNoConnect
	closedSilent
	closedNotAuthorized
	closedOverLimit
	closedNoMemory
	closedTooLarge
	closedProtocolError
	closedLogFailure
	closedByOperator
	closeKinds
)

var closeLabels = [closeKinds]string{
	closedByClient: "disconnect", closedByNetwork: "network", closedByShutdown: "shutdown", closedTakenOver: "taken_over",
	closedNoConnect: "connect_timeout", closedSilent: "keepalive", closedNotAuthorized: "not_authorized",
	closedOverLimit: "limit", closedNoMemory: "memory", closedTooLarge: "packet_too_large", closedProtocolError: "protocol_error", closedLogFailure: "log_failure",
	closedByOperator: "operator",
}

func (k closeKind) isRoutine() bool { return k <= closedByShutdown }

func closeKindOf(cause error) closeKind {
	reason, told := mqtt.ReasonOf(cause)
	switch {
	case errors.Is(cause, errDisconnect):
		return closedByClient
	case errors.Is(cause, errNoConnect):
		return closedNoConnect
	case errors.Is(cause, errNoMemory):
		return closedNoMemory
	case !told:
		return closedByNetwork
	}
	switch reason {
	case mqtt.ServerShuttingDown, mqtt.ServerUnavailable:
		return closedByShutdown
	case mqtt.SessionTakenOver:
		return closedTakenOver
	case mqtt.AdministrativeAction:
		return closedByOperator
	case mqtt.KeepAliveTimeout:
		return closedSilent
	case mqtt.NotAuthorized, mqtt.BadUsernameOrPassword, mqtt.BadAuthenticationMethod:
		return closedNotAuthorized
	case mqtt.QuotaExceeded, mqtt.ClientIDNotValid, mqtt.ReceiveMaximumExceeded:
		return closedOverLimit
	case mqtt.PacketTooLarge:
		return closedTooLarge
	case mqtt.UnspecifiedError:
		return closedLogFailure
	}
	return closedProtocolError
}
