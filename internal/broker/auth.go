package broker

import (
	"net"
	"slices"
	"strings"

	"holdfast/internal/broker/access"
	"holdfast/internal/broker/listener"
	"holdfast/internal/mqtt"
)

type proof byte

const (
	anonymous proof = iota
	byPassword
	byCertificate
)

// identity is who a client is, and how that is known.
type identity struct {
	username   string
	proof      proof
	credential access.Credential
}

// authenticate hashes a password, so it must run outside the lock.
func (s *settings) authenticate(c *conn, connect *mqtt.Connect) (identity, error) {
	switch {
	case c.inProcess():
		return identity{username: programUser, proof: byCertificate}, nil
	case connect.Username == programUser, c.endpoint.UseIdentityAsUsername && listener.PeerName(c.socket) == programUser:
		return identity{}, refusal(mqtt.NotAuthorized, "that user name is kept for a program that embeds Holdfast")
	case connect.Properties.AuthMethod != nil: // [MQTT-4.12.0-1]
		return identity{}, refusal(mqtt.BadAuthenticationMethod, "enhanced authentication is not supported")
	case c.endpoint.UseIdentityAsUsername:
		name := listener.PeerName(c.socket)
		if name == "" {
			return identity{}, refusal(mqtt.NotAuthorized, "the client certificate has no name")
		}
		return identity{username: name, proof: byCertificate}, nil
	case connect.HasUsername && s.policy.HasPasswords():
		credential, ok := s.policy.Authenticate(connect.Username, connect.Password)
		if !ok {
			return identity{}, refusal(mqtt.BadUsernameOrPassword, "wrong user name or password")
		}
		return identity{username: connect.Username, proof: byPassword, credential: credential}, nil
	case s.AdmitsAnonymous(*c.endpoint):
		return identity{username: connect.Username}, nil
	}
	return identity{}, refusal(mqtt.NotAuthorized, "this listener admits no anonymous clients: see password_file and allow_anonymous")
}

// stillAdmits reports whether a client that other settings admitted may stay.
func (s *settings) stillAdmits(c *conn) bool {
	switch {
	case c.identity.proof == byCertificate:
		return true
	case c.identity.username != "" && s.policy.HasPasswords():
		return c.identity.proof == byPassword && s.policy.StillValid(c.identity.credential)
	}
	return s.AdmitsAnonymous(*c.endpoint)
}

// renewCredentials returns a successor for each connected client's credential
// that the policy no longer knows: the zero one if the password has changed.
// It hashes outside the lock.
func (b *Broker) renewCredentials(policy *access.Policy) map[access.Credential]access.Credential {
	renewed := map[access.Credential]access.Credential{}
	batch := b.Begin()
	for c := range b.conns {
		if c.session != nil && c.identity.proof == byPassword && !policy.StillValid(c.identity.credential) {
			renewed[c.identity.credential] = access.Credential{}
		}
		batch.yieldAfter(1)
	}
	batch.Commit()
	for old := range renewed {
		renewed[old], _ = policy.Renew(old)
	}
	return renewed
}

// DisconnectUntrusted ends the connections to one listener whose certificates it no longer trusts.
func (b *Broker) DisconnectUntrusted(address string, trusts func(net.Conn) bool) {
	var untrusted []*conn
	b.mu.Lock()
	for c := range b.conns {
		if c.session != nil && c.endpoint.Address == address {
			untrusted = append(untrusted, c)
		}
	}
	b.mu.Unlock()
	untrusted = slices.DeleteFunc(untrusted, func(c *conn) bool { return trusts(c.socket) })
	batch := b.Begin()
	defer batch.Commit()
	for _, c := range untrusted {
		c.close(batch, refusal(mqtt.NotAuthorized, "the client certificate is no longer trusted"))
		batch.YieldIfDue()
	}
}

// owns reports whether the client's user name means something: it was proved, or it selects ACL rules.
func (s *settings) owns(who identity) bool {
	return who.proof != anonymous || s.policy.HasPasswords() || s.ACLFile != ""
}

func (s *session) mayPublish(topic string) bool { return mayPublish(s.permissions, topic) }

func mayPublish(permissions *access.Permissions, topic string) bool {
	return (!strings.HasPrefix(topic, "$") || !isReserved(topic)) && permissions.CanWrite(topic)
}

// isReserved leaves open the one $SYS topic on which a Mosquitto bridge reports its state.
func isReserved(topic string) bool {
	if bridge, ok := strings.CutPrefix(topic, "$SYS/broker/connection/"); ok {
		return !strings.HasSuffix(bridge, "/state")
	}
	first, _, _ := strings.Cut(topic, "/")
	return first == "$SYS" || first == "$share"
}

func (s *settings) tooDeep(topic string) bool {
	return len(topic) >= s.MaxTopicDepth && strings.Count(topic, "/") >= s.MaxTopicDepth
}
