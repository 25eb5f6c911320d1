package config

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestLinkKeysAreChecked(t *testing.T) {
	for keys, want := range map[string]string{
		"fallback_urls: [b:1883]":                            "fallback_urls[0]: is not a URL",
		"fallback_urls: [mqtt://u:hunter2@b]":                "cannot hold credentials",
		"fallback_urls: [amqp://b]":                          "another protocol",
		"proxy: proxy.example:3128":                          "not a URL",
		"proxy: ftp://u:hunter2@p":                           "http, https or socks5",
		"proxy: 'http://u:hunter2#1@p'":                      "%23",
		"proxy: socks5://:hunter2@p":                         "user name",
		"reconnect: {min_delay: 1m, max_delay: 1s}":          "max_delay: is shorter",
		"reconnect: {min_delay: 1m, max_refused_delay: 30s}": "max_refused_delay: is shorter",
		"reconnect: {min_delay: 0s}":                         "at least 1ms",
		"compression: true":                                  "ws://",
		"linger: 20s":                                        "publish_timeout",
		"max_qos: 3":                                         "at most 2",
	} {
		_, err := parse(session("url: mqtt://h, client_id: c, " + keys))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", keys, err, want)
		}
	}
}

func TestLinkKeysAreSettled(t *testing.T) {
	c := mustParse(t, session("url: mqtts://h, client_id: c, fallback_urls: [mqtt://b, 'MQTTS://H:8883'], "+
		"proxy: socks5h://u:hunter2@p, reconnect: {min_delay: 10m}"))
	s := c.Sessions[0]
	expect(t, "delays", s.Reconnect, Reconnect{10 * time.Minute, 10 * time.Minute, 10 * time.Minute})
	expect(t, "proxy", s.ProxyURL().String(), "socks5://u:hunter2@p:1080")
	expect(t, "a plain fallback and a repeated one are warned of", len(c.Warnings), 2)
	expect(t, "the password shows", strings.Contains(fmt.Sprintf("%+v", s), "hunter2"), false)
}
