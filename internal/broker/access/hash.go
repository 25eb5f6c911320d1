package access

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"strconv"
	"strings"
)

const (
	newIterations = 1000 // a site's devices all reconnect at once, on a small processor
	newSaltBytes  = 12   // the only length that Mosquitto 2.0 reads
	maxIterations = 10_000_000
)

// hash is $6$salt$digest, one SHA-512 of the password and then the salt, or
// $7$iterations$salt$digest, PBKDF2-SHA512.
type hash struct {
	iterations   int // 0 for $6$
	salt, digest string
}

func newHash(password []byte) hash {
	salt := make([]byte, newSaltBytes)
	_, _ = rand.Read(salt) // it never fails
	h := hash{iterations: newIterations, salt: string(salt)}
	h.digest = string(h.derive(password))
	return h
}

// parseHash never quotes its input, which may be a password in the clear.
func parseHash(text string) (hash, error) {
	var h hash
	fields := strings.Split(text, "$")
	switch {
	case strings.HasPrefix(text, "$6$") && len(fields) == 4:
	case strings.HasPrefix(text, "$7$") && len(fields) == 5:
		var err error
		if h.iterations, err = strconv.Atoi(fields[2]); err != nil || h.iterations < 1 || h.iterations > maxIterations {
			return h, fmt.Errorf("the hash's iteration count is not between 1 and %d", maxIterations)
		}
	default:
		return h, errors.New("the password is not a $6$ or $7$ hash")
	}
	salt, saltErr := base64.StdEncoding.DecodeString(fields[len(fields)-2])
	digest, digestErr := base64.StdEncoding.DecodeString(fields[len(fields)-1])
	if saltErr != nil || digestErr != nil || len(salt) == 0 || len(digest) != sha512.Size {
		return h, errors.New("the hash is damaged or cut short")
	}
	h.salt, h.digest = string(salt), string(digest)
	return h, nil
}

func (h hash) derive(password []byte) []byte {
	if h.iterations == 0 {
		sum := sha512.Sum512([]byte(string(password) + h.salt))
		return sum[:]
	}
	key, err := pbkdf2.Key(sha512.New, string(password), []byte(h.salt), h.iterations, sha512.Size)
	if err != nil {
		return nil // only in FIPS-only mode, for a short salt
	}
	return key
}

func (h hash) matches(password []byte) bool {
	return h.digest != "" && subtle.ConstantTimeCompare(h.derive(password), []byte(h.digest)) == 1
}

func (h hash) encode() string {
	encode := func(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }
	return fmt.Sprintf("$7$%d$%s$%s", h.iterations, encode(h.salt), encode(h.digest))
}
