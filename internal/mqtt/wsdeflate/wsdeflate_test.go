package wsdeflate

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"net/http"
	"testing"
)

func agreed(parameters string) http.Header {
	return http.Header{"Sec-Websocket-Extensions": {Extension + parameters}}
}

func frameSizes(w *Writer, out *bytes.Buffer, messages ...[]byte) (sizes []int) {
	for _, message := range messages {
		out.Reset()
		_, _ = w.Write(message)
		sizes = append(sizes, out.Len())
	}
	return sizes
}

func TestContextIsKeptUnlessThePeerForbidsIt(t *testing.T) {
	reading := fmt.Appendf(nil, `{"id":%q}`, rand.Text())
	for parameters, keeps := range map[string]bool{"": true, "; client_no_context_takeover": true, "; server_no_context_takeover": false} {
		var out bytes.Buffer
		sizes := frameSizes(NewWriter(&out, Server, agreed(parameters)), &out, reading, []byte("ack"), reading)
		if sizes[2] < sizes[0]/2 != keeps || sizes[1] != len("ack")+2 {
			t.Errorf("%q: frames of %v bytes", parameters, sizes)
		}
	}
	if NewWriter(nil, Server, http.Header{}) != nil {
		t.Error("a writer without an agreement")
	}
}

func TestSecretDoesNotShrinkALaterGuess(t *testing.T) {
	secret := []byte("password=" + rand.Text() + rand.Text())
	var out bytes.Buffer
	unaware := frameSizes(NewWriter(&out, Client, agreed("")), &out, secret)[0]
	w := NewWriter(&out, Client, agreed(""))
	_, _ = w.WriteSecret(secret)
	if guess := frameSizes(w, &out, secret)[0]; guess != unaware {
		t.Errorf("the right guess takes %d bytes, and %d without the secret before it", guess, unaware)
	}
}
