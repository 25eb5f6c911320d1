package api

// PublishRequest is the body of POST /api/v1/publish.
type PublishRequest struct {
	Topic string `json:"topic"`
	// Payload holds text, and PayloadBase64 anything else.
	Payload       string `json:"payload,omitempty"`
	PayloadBase64 []byte `json:"payload_base64,omitempty"`
	// QoS defaults to 1.
	QoS    *byte `json:"qos,omitempty"`
	Retain bool  `json:"retain,omitempty"`
}

// Published says whether a route or a subscriber took the message.
type Published struct {
	Heard bool `json:"heard"`
}
