package clients

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/eclipse/paho.golang/paho"

	"holdfast/e2e/internal/rig"
	"holdfast/internal/testenv"
)

func (e endpoint) mosquittoCommand(t *testing.T, program string, args ...string) *exec.Cmd {
	host, port, _ := net.SplitHostPort(e.address)
	args = append(args, "-h", host, "-p", port)
	if e.secure {
		args = append(args, "--cafile", e.authority.File)
	}
	if e.mutual {
		args = append(args, "--cert", e.identity.CertFile, "--key", e.identity.KeyFile)
	}
	if e.webSocket {
		args = append(args, "--ws")
	}
	return exec.Command(testenv.Program(t, program), args...)
}

func TestMosquittoCommandLine(t *testing.T) {
	help := rig.Finish(t, exec.Command(testenv.Program(t, "mosquitto_pub"), "--help")).Output()
	eachListener(t, func(t *testing.T, e endpoint) {
		if e.webSocket && !strings.Contains(help, "--ws") {
			t.Skip("Mosquitto's clients have no WebSocket before version 2.1")
		}
		for _, version := range []string{"mqttv31", "mqttv311", "mqttv5"} {
			run := func(program string, args ...string) string {
				t.Helper()
				result := rig.Finish(t, e.mosquittoCommand(t, program, append(args, "-V", version, "-t", topic(t, version))...))
				if result.Code != 0 || result.Stderr != "" {
					t.Fatalf("%s %s: exit %d\n%s", program, version, result.Code, result.Output())
				}
				return result.Stdout
			}
			subscriber := []string{"-c", "-i", topic(t, version), "-q", "2", "-F", "%q %r %p"}
			run("mosquitto_sub", append(subscriber, "-E")...)
			run("mosquitto_pub", "-q", "1", "-m", "one", "-r")
			run("mosquitto_pub", "-q", "2", "-m", "two")
			// The queue, and the retained message that subscribing again brings.
			want := []string{"1 0 one", "1 1 one", "2 0 two"}
			if e.webSocket && version == "mqttv5" {
				// Over WebSocket, libmosquitto 2.1.2 leaves out CONNECT's properties, so it asks for no lasting session.
				subscriber, want = []string{"-q", "2", "-F", "%q %r %p"}, []string{"1 1 one"}
			}
			got := strings.Split(strings.TrimSpace(run("mosquitto_sub", append(subscriber, "-C", fmt.Sprint(len(want)))...)), "\n")
			if slices.Sort(got); !slices.Equal(got, want) {
				t.Errorf("%s: got %q", version, got)
			}
		}
	})
}

func TestMosquittoBridgesIntoUsWithoutEcho(t *testing.T) {
	t.Parallel()
	for name, setting := range map[string]string{
		"default": "", "3.1": "bridge_protocol_version mqttv31", "5": "bridge_protocol_version mqttv50",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node := rig.Start(t, "")
			here := rig.Connect(t, node.Address, rig.ClientOptions{ID: "here"}).Subscribe("site/#", 1)
			state := rig.Connect(t, node.Address, rig.ClientOptions{ID: "state"}).Subscribe("$SYS/broker/connection/+/state", 1)
			mosquitto := testenv.StartMosquitto(t, "connection holdfast", "address "+node.Address, "topic site/# both 1", "topic up/# out", setting)
			there := rig.Connect(t, mosquitto.Address, rig.ClientOptions{ID: "there"}).Subscribe("site/#", 1)
			state.ExpectPayloads("1")
			node.Await("the bridge to subscribe", func() bool { return node.Status().Broker.Subscriptions == 3 })

			// Each message waits for the last, so an echo would be in front of a later one.
			var sent []string
			for i := range 6 {
				sent = append(sent, fmt.Sprint("message ", i))
				[]*rig.Client{here, there}[i%2].Send(&paho.Publish{Topic: fmt.Sprint("site/", i), Payload: []byte(sent[i]), QoS: 1, Retain: i < 2})
				here.ExpectPayloads(sent...)
				there.ExpectPayloads(sent...)
			}
			rig.Connect(t, mosquitto.Address, rig.ClientOptions{}).Subscribe("site/0", 1).ExpectPayloads(sent[0])
			rig.Connect(t, node.Address, rig.ClientOptions{}).Subscribe("site/1", 1).ExpectPayloads(sent[1])

			mosquitto.Kill()
			state.ExpectPayloads("1", "0")
		})
	}
}
