package router

import (
	"bytes"
	"slices"
	"testing"
)

const sampleProperties = "\x01\x01" + "\x03\x00\x04json" + "\x08\x00\x03r/1" + "\x09\x00\x02\xff\x00"

func TestProperties(t *testing.T) {
	all := Properties(sampleProperties).WithUser("k", "1").WithUser("other", "x").WithUser("k", "2")
	if all.ContentType() != "json" || all.ResponseTopic() != "r/1" || !bytes.Equal(all.CorrelationData(), []byte{0xff, 0}) {
		t.Errorf("misread %q", all)
	}
	var users []string
	for key, value := range all.Users() {
		users = append(users, key+"="+value)
	}
	if !slices.Equal(users, []string{"k=1", "other=x", "k=2"}) {
		t.Errorf("users: %q", users)
	}
	if got, want := all.WithoutUser("k"), Properties(sampleProperties).WithUser("other", "x"); !bytes.Equal(got, want) {
		t.Errorf("WithoutUser = %q, want %q", got, want)
	}
}

func TestWithUserLeavesTheReadBufferAlone(t *testing.T) {
	buffer := []byte("\x01\x01payload that follows")
	Properties(buffer[:2]).WithUser("k", "v")
	if string(buffer[2:]) != "payload that follows" {
		t.Errorf("overwrote the buffer: %q", buffer)
	}
}

func FuzzProperties(f *testing.F) {
	f.Add([]byte(Properties(sampleProperties).WithUser("k", "v")), "k")
	f.Fuzz(func(t *testing.T, encoded []byte, key string) {
		if _, present := Properties(encoded).WithoutUser(key).User(key); present {
			t.Fatalf("%q is still in %q", key, encoded)
		}
	})
}
